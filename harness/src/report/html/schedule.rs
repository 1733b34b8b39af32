//! The operations behind a finding on a cache, as a table with a column for each process.

use maud::{Markup, html};

use crate::model::Schedule;
use crate::text::printable;

pub fn table(schedule: &Schedule) -> Markup {
    let columns = schedule.columns();
    html! {
        div.scroll tabindex="0" { table.operations {
            caption { "The operations that matter in " (printable(&schedule.id)) ", in order" }
            thead { tr { @for (_, name) in &columns { th scope="col" { (printable(name)) } } } }
            tbody { @for operation in &schedule.operations {
                tr { @for (rank, _) in &columns {
                    @if *rank == operation.rank {
                        td.fault[operation.result != "ok"] {
                            (printable(&operation.sentence()))
                            @if let Some(source) = &operation.source {
                                div.quiet { (printable(source)) }
                            }
                        }
                    } @else {
                        td {}
                    }
                } }
            } }
        } }
    }
}
