//! The brokers' CPU on each load, as a share of Kafka's: a bar chart in SVG.

use crate::results::{Measure, Results};

const LEFT: f64 = 130.0;
const TOP: usize = 56;
const PITCH: usize = 20;
/// The length of a bar that equals Kafka.
const WHOLE: f64 = 400.0;
/// Longer bars are cut here, and their label still tells.
const LONGEST: f64 = 1.2;

pub fn render(results: &Results) -> String {
    let bars = results.rows().into_iter().filter_map(|(row, sides)| {
        let ratio = sides
            .ratio(&Measure::Cpu)
            .or(sides.ratio(&Measure::CpuACall))?;
        Some((row.name, ratio))
    });
    let bars = Vec::from_iter(bars);
    let bottom = TOP + bars.len() * PITCH;
    let mut lines = vec![
        r#"<svg xmlns="http://www.w3.org/2000/svg" font-family="sans-serif""#.to_owned(),
        format!(r#"  font-size="12" width="660" height="{}">"#, bottom + 12),
        r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned(),
        label(
            LEFT,
            20,
            "start",
            "Ottla's CPU for the same work, as a share of Kafka's",
        ),
    ];
    for (share, name) in [(0.25, "a quarter"), (0.5, "half"), (1.0, "Kafka")] {
        let x = LEFT + share * WHOLE;
        lines.push(format!(
            r#"<path d="M{x} {}V{bottom}" stroke="silver"/>"#,
            TOP - 6
        ));
        lines.push(label(x, TOP - 12, "middle", name));
    }
    for (index, (name, ratio)) in bars.into_iter().enumerate() {
        let (y, length) = (TOP + index * PITCH, ratio.clamp(0.0, LONGEST) * WHOLE);
        let place = format!(r#"x="{LEFT}" y="{y}" width="{length:.0}" height="14""#);
        lines.push(format!(r#"<rect {place} fill="teal"/>"#));
        lines.push(label(LEFT - 8.0, y + 11, "end", name));
        lines.push(label(
            LEFT + length + 6.0,
            y + 11,
            "start",
            &format!("{ratio:.2}"),
        ));
    }
    lines.join("\n") + "\n</svg>\n"
}

fn label(x: f64, y: usize, anchor: &str, text: &str) -> String {
    format!(r#"<text x="{x:.0}" y="{y}" text-anchor="{anchor}">{text}</text>"#)
}
