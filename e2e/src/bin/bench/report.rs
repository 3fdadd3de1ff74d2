//! The results as a Markdown table.

use std::collections::{BTreeMap, BTreeSet};

use ottla_e2e::Product;

use crate::scenario::{Figures, Scenario};

pub fn render(results: &BTreeMap<(Scenario, Product), Figures>) -> String {
    let mut table = row(["Load", "Measure", "Ottla", "Kafka", "Ottla/Kafka"]);
    table += "|---|---|--:|--:|--:|\n";
    for load in results
        .keys()
        .map(|(load, _)| *load)
        .collect::<BTreeSet<_>>()
    {
        let of = |side| {
            measures(
                load,
                &results.get(&(load, side)).copied().unwrap_or_default(),
            )
        };
        for ((name, ours), (_, theirs)) in of(Product::Ottla).into_iter().zip(of(Product::Kafka)) {
            let ratio = ours.zip(theirs).map(|(ours, theirs)| ours / theirs);
            table += &row([
                &load.to_string(),
                name,
                &cell(ours),
                &cell(theirs),
                &cell(ratio),
            ]);
        }
    }
    table
}

fn measures(load: Scenario, figures: &Figures) -> Vec<(&'static str, Option<f64>)> {
    let cores = ("cores, all brokers", figures.cores);
    if let Some(traffic) = load.traffic() {
        let gigabytes = figures
            .rate
            .map(|rate| rate * f64::from(traffic.record_bytes) / 1e9);
        return vec![
            ("records/s", figures.rate),
            (
                "CPU-s/GB",
                figures
                    .cores
                    .zip(gigabytes)
                    .map(|(cores, rate)| cores / rate),
            ),
            cores,
            ("p99 end to end, ms", figures.millis),
            ("peak MiB a broker", figures.peak_mib),
        ];
    }
    match load {
        Scenario::Commits => vec![("commits/s", figures.rate), cores],
        Scenario::Transactions => vec![("transactions/s", figures.rate), cores],
        Scenario::Rebalance => vec![("median, ms", figures.millis), cores],
        _ => vec![("longest wait, ms", figures.millis)],
    }
}

fn row([load, measure, ours, theirs, ratio]: [&str; 5]) -> String {
    format!("| {load:<12} | {measure:<18} | {ours:>7} | {theirs:>7} | {ratio:>11} |\n")
}

fn cell(value: Option<f64>) -> String {
    match value {
        None => "-".to_owned(),
        Some(value @ 100.0..) => format!("{value:.0}"),
        Some(value @ 10.0..) => format!("{value:.1}"),
        Some(value) => format!("{value:.2}"),
    }
}
