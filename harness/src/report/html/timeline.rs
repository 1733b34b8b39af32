//! The picture of a finding: a lane for each process, with its steps and its threads.

use maud::{Markup, html};

use crate::model::{Finding, Lane, Span};
use crate::text::{self, printable};

/// An axis on which long stretches are shortened, or a timeout would leave its steps no room.
struct Axis {
    /// Each moment at which something began or ended, and its place from 0 to 100.
    marks: Vec<(f64, f64)>,
    end: f64,
}

impl Axis {
    fn new(lanes: &[Lane], end: f64) -> Axis {
        let spans = lanes
            .iter()
            .flat_map(|lane| [&lane.life].into_iter().chain(&lane.steps).chain(&lane.threads));
        let mut times =
            Vec::from_iter(spans.flat_map(|span| [span.began, span.ended.unwrap_or(end)]));
        times.sort_by(f64::total_cmp);
        let mut marks: Vec<(f64, f64)> = Vec::new();
        for time in times {
            marks.push((
                time,
                marks.last().map_or(0.0, |(last, place)| place + (time - last).sqrt()),
            ));
        }
        let total = marks.last().map_or(0.0, |mark| mark.1).max(f64::MIN_POSITIVE);
        marks.iter_mut().for_each(|mark| mark.1 = mark.1 / total * 100.0);
        Axis { marks, end }
    }

    fn place(&self, time: f64) -> f64 {
        self.marks
            .get(self.marks.partition_point(|mark| mark.0 < time))
            .map_or(100.0, |mark| mark.1)
    }

    fn bar(&self, span: &Span, class: &str, label: &str) -> Markup {
        let ended = span.ended.unwrap_or(self.end);
        let (left, right) = (self.place(span.began), self.place(ended));
        let hint = format!(
            "{}: from {} to {}",
            printable(&span.name),
            seconds(span.began),
            seconds(ended)
        );
        let style = format!("left:{left:.2}%;width:{:.2}%", right - left);
        html! { span class={ "bar " (class) } title=(hint) style=(style) { (printable(label)) } }
    }
}

fn seconds(time: f64) -> String {
    text::duration(std::time::Duration::try_from_secs_f64(time).unwrap_or_default())
}

pub fn picture(finding: &Finding) -> Markup {
    let (lanes, end) = (&finding.timeline.processes, finding.timeline.seconds);
    if lanes.is_empty() {
        return html! {};
    }
    let axis = Axis::new(lanes, end);
    let failed = |lane: &Lane, index: usize| {
        lane.life.name == finding.process && index + 1 == lane.steps.len()
    };
    html! {
        figure.timeline {
            @for lane in lanes {
                span.name { (printable(&lane.life.name)) }
                div.lane {
                    (axis.bar(&lane.life, "life", ""))
                    @for (index, step) in lane.steps.iter().enumerate() {
                        @let class = if failed(lane, index) { "step failed" } else { "step" };
                        (axis.bar(step, class, &step.name))
                    }
                }
                @for thread in &lane.threads {
                    span.name.quiet { "thread " (printable(&thread.name)) }
                    div.lane.thin { (axis.bar(thread, "thread", "")) }
                }
            }
            figcaption.quiet {
                (seconds(end)) " in all. "
                "Long stretches are shortened; point at a bar for its times."
            }
        }
    }
}
