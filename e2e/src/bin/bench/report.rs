//! The results as Markdown: a table for each section.

use std::thread::available_parallelism;

use crate::results::{Measure, Results, Sides, Target};
use crate::rows::{Row, Section};

/// How near to a limit counts as being at it.
const NEAR: f64 = 0.8;

pub fn render(results: &Results) -> String {
    let mut text = String::new();
    for rows in results
        .rows()
        .chunk_by(|(one, _), (next, _)| one.section == next.section)
    {
        let section = rows[0].0.section;
        text += &format!("### {}\n\n", title(section));
        text += "| Load | Measure | Ottla | Kafka | Ratio | Target |\n|---|---|--:|--:|--:|---|\n";
        for (row, sides) in rows {
            let mut name = row.name;
            for measure in sides.measures() {
                text += &format!("| {name} | {measure} | {} |\n", cells(row, sides, measure));
                name = "";
            }
        }
        if section == Section::Main
            && let Some(mean) = mean_cpu_ratio(rows)
        {
            text += &format!("\nThe CPU ratios have a geometric mean of {mean:.2}.\n");
        }
        text += "\n";
    }
    text
}

fn title(section: Section) -> &'static str {
    match section {
        Section::Main => "The four loads",
        Section::Peak => "Peak throughput",
        Section::Features => "Compression, TLS, groups and transactions",
        Section::Chores => "Work on a stored log",
        Section::Starts => "Starting",
        Section::Untuned => "Other loads",
        Section::Threads => "One broker's threads",
    }
}

fn cells(row: &Row, sides: &Sides, measure: &Measure) -> String {
    let (ours, theirs) = (sides.ottla.median(measure), sides.kafka.median(measure));
    let mut verdict = String::new();
    if let Some(target) = Target::of(row, measure) {
        verdict = match target {
            Target::RatioAtMost(most) => format!("≤ {most}"),
            Target::RatioAtLeast(least) => format!("≥ {least}"),
            Target::AtMost(most) => format!("Ottla's ≤ {most}"),
            Target::Same => "the same".to_owned(),
        };
        match (target.is_met(ours, theirs), limit(sides)) {
            (Some(false), Some(limit)) if *measure == Measure::Rate => {
                verdict += &format!(", or at the limit: {limit}");
            }
            (Some(false), _) => verdict += ": **missed**",
            _ => {}
        }
    }
    let [ours, theirs, ratio] = [ours, theirs, sides.ratio(measure)].map(number);
    format!("{ours} | {theirs} | {ratio} | {verdict}")
}

/// What, other than the brokers, held Ottla's peak down.
fn limit(sides: &Sides) -> Option<String> {
    let ours = |measure| sides.ottla.median(&measure);
    let speed = ours(Measure::SpreadDiskSpeed).or(ours(Measure::DiskSpeed))?;
    let disk = ours(Measure::Replicated)? / speed;
    let clients = ours(Measure::ClientCores)? / available_parallelism().ok()?.get() as f64;
    let shares = [
        (disk, "of the disk's speed"),
        (clients, "of the cores are the clients'"),
    ];
    let (share, of) = shares.into_iter().find(|(share, _)| *share >= NEAR)?;
    Some(format!("{:.0}% {of}", share * 100.0))
}

fn mean_cpu_ratio(rows: &[(&Row, &Sides)]) -> Option<f64> {
    let ratios = rows.iter().map(|(_, sides)| sides.ratio(&Measure::Cpu));
    Some(
        ratios
            .product::<Option<f64>>()?
            .powf(1.0 / rows.len() as f64),
    )
}

fn number(value: Option<f64>) -> String {
    match value {
        None => String::new(),
        Some(value @ 1_000.0..) => grouped(value.round() as u64),
        Some(value @ 100.0..) => format!("{value:.0}"),
        Some(value @ 10.0..) => format!("{value:.1}"),
        Some(value) => format!("{value:.2}"),
    }
}

fn grouped(whole: u64) -> String {
    match whole {
        0..1_000 => whole.to_string(),
        _ => format!("{},{:03}", grouped(whole / 1_000), whole % 1_000),
    }
}

#[cfg(test)]
mod tests {
    use ottla_e2e::Product;

    use super::*;
    use crate::results::Figures;
    use crate::rows::ROWS;

    fn report(name: &str, ours: &[(Measure, f64)], theirs: &[(Measure, f64)]) -> String {
        let row = ROWS.iter().find(|row| row.name == name).unwrap();
        let mut results = Results::default();
        for (side, values) in [(Product::Ottla, ours), (Product::Kafka, theirs)] {
            let mut figures = Figures::default();
            for (measure, value) in values {
                figures.add(measure.clone(), *value);
            }
            results.put(row, side, figures);
        }
        let saved = serde_json::to_string(&results).unwrap();
        render(&serde_json::from_str(&saved).unwrap())
    }

    #[test]
    fn the_median_is_held_to_the_target() {
        let ours = [9.0, 1_200.0, 2_000_000.0].map(|value| (Measure::Cpu, value));
        let text = report("bulk", &ours, &[(Measure::Cpu, 2_000.0)]);
        assert!(
            text.contains("| 1,200 | 2,000 | 0.60 | ≤ 0.5: **missed** |"),
            "{text}"
        );
    }

    #[test]
    fn a_peak_under_twice_kafkas_is_missed_unless_it_is_near_the_disks_speed() {
        for (replicated, verdict) in [(270.0, "90% of the disk's speed"), (200.0, "**missed**")] {
            let ours = [
                (Measure::Rate, 90_000.0),
                (Measure::Replicated, replicated),
                (Measure::DiskSpeed, 300.0),
                (Measure::ClientCores, 0.1),
            ];
            let text = report("peak-1kb-12", &ours, &[(Measure::Rate, 80_000.0)]);
            assert!(text.contains(verdict), "{text}");
        }
    }
}
