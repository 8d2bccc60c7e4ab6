//! Early and late results of windows, from Flink's `table.exec.emit.*` settings.

use super::Lowering;
use crate::plan::Emit;
use crate::problems::{Result, all, both, invalid};
use crate::settings::{ALLOW_LATENESS, EARLY_FIRE, EARLY_FIRE_DELAY, LATE_FIRE, LATE_FIRE_DELAY, STATE_TTL};
use crate::{Diagnostic, Settings, Span};

/// Checks each value, whether or not a window uses it.
pub(crate) fn check_emit_settings(settings: &Settings) -> Result<()> {
    let flags = all([EARLY_FIRE, LATE_FIRE].map(|key| settings.flag(key)));
    let durations =
        [EARLY_FIRE_DELAY, LATE_FIRE_DELAY, ALLOW_LATENESS, STATE_TTL].map(|key| settings.duration_ms(key));
    both(flags, all(durations)).map(drop)
}

impl Lowering<'_> {
    pub(super) fn emit(&mut self, event_time: bool, span: Span) -> Result<Emit> {
        let settings = self.settings;
        if settings.is_batch() {
            return Ok(Emit::default());
        }
        let (early_delay_ms, late_delay_ms) = both(
            delay_ms(settings, EARLY_FIRE, EARLY_FIRE_DELAY),
            delay_ms(settings, LATE_FIRE, LATE_FIRE_DELAY),
        )?;
        if early_delay_ms.is_some_and(|delay_ms| delay_ms > 0) {
            self.note_timing("early results are emitted by the clock", span);
        }
        let lateness_ms = settings.duration_ms(ALLOW_LATENESS)?;
        if late_delay_ms.is_none() && lateness_ms.is_some_and(|lateness_ms| lateness_ms > 0) {
            let note = Diagnostic::note(
                settings.span(ALLOW_LATENESS),
                format!("as in Flink, '{ALLOW_LATENESS}' alone keeps no late rows"),
            );
            self.notes.push(
                note.with_help(format!("also SET '{LATE_FIRE}' = 'true' and '{LATE_FIRE_DELAY}' = '0 s'")),
            );
        }
        if late_delay_ms.is_none() || !event_time {
            return Ok(Emit { early_delay_ms, ..Emit::default() });
        }
        match lateness_ms.or(settings.duration_ms(STATE_TTL)?) {
            Some(allowed_lateness_ms @ 1..) => {
                Ok(Emit { early_delay_ms, late_delay_ms, allowed_lateness_ms })
            }
            _ => {
                Err(invalid(settings.span(LATE_FIRE), "late firing needs to know how long to keep a window")
                    .help(format!("SET '{ALLOW_LATENESS}' = '1 h'")))
            }
        }
    }
}

fn delay_ms(settings: &Settings, switch: &str, delay: &str) -> Result<Option<i64>> {
    if settings.flag(switch)? != Some(true) {
        return Ok(None);
    }
    settings.duration_ms(delay)?.map(Some).ok_or_else(|| {
        invalid(settings.span(switch), format!("'{switch}' needs '{delay}'"))
            .help(format!("SET '{delay}' = '0 s' for a result after every row"))
    })
}
