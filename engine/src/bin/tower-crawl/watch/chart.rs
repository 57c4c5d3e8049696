//! A line chart in SVG.

use std::{fmt::Write, time::Duration};

use super::timeline::{Sample, Samples};

const WIDTH: f64 = 900.0;
const HEIGHT: f64 = 200.0;
const LEFT: f64 = 56.0;
const RIGHT: f64 = 32.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 24.0;

/// A name, a CSS colour variable, and the value between two samples, if there is one.
pub(super) type Series<'a> = (&'a str, &'a str, Box<dyn Fn(&Sample, &Sample) -> Option<f64>>);

/// A round step that divides `most` into about four.
fn step(most: f64) -> f64 {
    let power = 10_f64.powf((most / 4.0).log10().floor());
    [1.0, 2.0, 5.0]
        .into_iter()
        .map(|times| times * power)
        .find(|step| most / step <= 5.0)
        .unwrap_or(10.0 * power)
}

fn ticks(step: f64, most: f64) -> impl Iterator<Item = f64> {
    (0..12).map(move |count| f64::from(count) * step).take_while(move |tick| *tick <= most * 1.001)
}

fn short(value: f64) -> String {
    ((value * 1e4).round() / 1e4).to_string()
}

pub(super) fn chart(title: &str, Samples(samples): &Samples, series: &[Series<'_>]) -> String {
    let steps = || samples.iter().zip(&samples[1..]);
    let most = series.iter().flat_map(|(.., value)| steps().filter_map(|(then, now)| value(then, now)));
    let most = most.fold(0.0, f64::max).max(0.1);
    let (top, end) =
        ((most / step(most)).ceil() * step(most), samples.last().map_or(0.0, |last| last.seconds).max(1e-3));
    let x = |seconds: f64| LEFT + seconds / end * (WIDTH - LEFT - RIGHT);
    let y = |value: f64| HEIGHT - BOTTOM - value / top * (HEIGHT - TOP - BOTTOM);

    let (mut legend, mut drawing) = (String::new(), String::new());
    for tick in ticks(step(most), top) {
        let (y, right, label) = (y(tick), WIDTH - RIGHT, short(tick));
        let _ = write!(drawing, r#"<path class="grid" d="M{LEFT} {y:.1}H{right}"/>"#);
        let _ = write!(
            drawing,
            r#"<text x="{}" y="{:.1}" text-anchor="end">{label}</text>"#,
            LEFT - 8.0,
            y + 4.0
        );
    }
    let unit = [3600.0, 60.0].into_iter().find(|unit| end >= 4.0 * unit).unwrap_or(1.0);
    for tick in ticks(step(end / unit) * unit, end) {
        let label = match unit > 1.0 {
            true => indicatif::FormattedDuration(Duration::from_secs_f64(tick)).to_string(),
            false => short(tick) + " s",
        };
        let _ = write!(
            drawing,
            r#"<text x="{:.1}" y="{}" text-anchor="middle">{label}</text>"#,
            x(tick),
            HEIGHT - 4.0
        );
    }
    for (name, colour, value) in series {
        let (mut path, mut pen) = (String::new(), 'M');
        for (then, now) in steps() {
            let level = value(then, now);
            if let Some(y) = level.map(y) {
                let _ = write!(path, "{pen}{:.1} {y:.1}H{:.1}", x(then.seconds), x(now.seconds));
            }
            pen = if level.is_some() { 'L' } else { 'M' };
        }
        let _ = write!(drawing, r#"<path class="line" style="stroke:var(--{colour})" d="{path}"/>"#);
        let _ = write!(legend, r#"<span><i style="background:var(--{colour})"></i>{name}</span>"#);
    }
    format!(
        r#"<figure><figcaption><h2>{title}</h2>{legend}</figcaption><svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{title}, over time">{drawing}</svg></figure>"#
    )
}
