//! The accuracy plot.

const TOOLS: [(&str, &str); 2] = [("observer", "#1f6fb2"), ("process-exporter", "#d9822b")];
const LEFT: f64 = 50.0;
const GROUP_WIDTH: f64 = 114.0;
const BASELINE: f64 = 270.0;
/// Pixels for each percent.
const SCALE: f64 = 1.9;

/// A pair of bars, in percent, for each lifetime.
pub fn bars(groups: &[(&str, [f64; 2])]) -> String {
    let text = |x: f64, y: f64, anchor: &str, content: &str| {
        format!(r#"<text x="{x:.0}" y="{y:.0}" text-anchor="{anchor}">{content}</text>"#)
    };
    let rect = |x: f64, y: f64, width: f64, height: f64, fill: &str| {
        format!(
            r#"<rect x="{x:.0}" y="{y:.1}" width="{width:.0}" height="{height:.1}" fill="{fill}"/>"#
        )
    };
    let mut parts = vec![
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="640" height="320" font-family="sans-serif" font-size="13" fill="#222">"##.to_owned(),
        rect(0.0, 0.0, 640.0, 320.0, "white"),
        text(LEFT, 24.0, "start", "Share of the true CPU time that each tool reports"),
        text(335.0, 310.0, "middle", "Lifetime of each process"),
    ];
    for percent in [0.0, 50.0, 100.0] {
        let y = BASELINE - percent * SCALE;
        parts.extend([
            rect(LEFT, y, 570.0, 1.0, "#ddd"),
            text(LEFT - 6.0, y + 5.0, "end", &format!("{percent}%")),
        ]);
    }
    for (x, (tool, colour)) in [LEFT, LEFT + 100.0].into_iter().zip(TOOLS) {
        parts.extend([rect(x, 36.0, 12.0, 12.0, colour), text(x + 18.0, 47.0, "start", tool)]);
    }
    for (at, (label, shares)) in groups.iter().enumerate() {
        let middle = LEFT + GROUP_WIDTH * (at as f64 + 0.5);
        parts.push(text(middle, BASELINE + 18.0, "middle", label));
        for ((x, share), (_, colour)) in
            [middle - 44.0, middle + 2.0].into_iter().zip(shares).zip(TOOLS)
        {
            let top = BASELINE - share * SCALE;
            parts.push(rect(x, top, 42.0, share * SCALE, colour));
            parts.push(text(x + 21.0, top - 5.0, "middle", &format!("{share:.1}")));
        }
    }
    parts.join("\n") + "\n</svg>\n"
}
