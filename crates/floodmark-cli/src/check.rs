//! `floodmark check`.

use floodmark_runtime::{Fate, Fit, Job};
use floodmark_sql::CompiledStep;
use floodmark_state::store::LOCATION;
use floodmark_ui::diagnosis::who_waits;

use crate::args::CheckArgs;
use crate::output::Printer;
use crate::script::ScriptFile;
use crate::{Failure, console};

pub(crate) fn check(args: &CheckArgs) -> Result<(), Failure> {
    let mut script = ScriptFile::read(&args.script)?;
    args.checkpoints.iter().for_each(|location| script.set(LOCATION, location));
    let (session, compiled) = script.compile(&mut Printer::default())?;
    let (mut notes, mut plans, mut verdict) = (compiled.notes.cleared(), Vec::new(), Ok(()));
    for step in compiled.steps {
        match step {
            CompiledStep::Text(text) => plans.push(text),
            CompiledStep::Job(compiled) => {
                let compiled = match args.checkpoints {
                    Some(_) => session.resume(*compiled, &mut Printer::default())?,
                    None => *compiled,
                };
                let job = Job::new(compiled.graph, compiled.settings)?;
                let waiting = who_waits(&job.monitor().report());
                plans.push(compiled.job.explain());
                plans.extend((!waiting.is_empty()).then(|| waiting.join("\n") + "\n"));
                notes.extend(compiled.job.notes);
                let Some(location) = &args.checkpoints else { continue };
                let Some((fit, own_verdict)) = job.preview_restore()? else {
                    plans.push(format!(
                        "{location} has no checkpoint of this job, so it would start afresh.\n"
                    ));
                    continue;
                };
                plans.push(describe(fit));
                verdict = verdict.and(own_verdict);
            }
        }
    }
    console::print_text(&plans.join("\n"))?;
    script.tell(notes);
    verdict?;
    console::say(format_args!("{} has no errors.", script.name));
    Ok(())
}

fn describe(mut fit: Fit) -> String {
    fit.states.sort_by_key(|state| state.fate);
    let lines = fit.states.iter().map(|state| {
        let fate = match state.fate {
            Fate::Kept => "kept",
            Fate::New => "new",
            Fate::Dropped => "dropped",
            Fate::NeedsRebuild => "rebuild",
        };
        format!("  {fate:<8} {state}\n")
    });
    format!("From checkpoint {}:\n{}", fit.checkpoint, lines.collect::<String>())
}
