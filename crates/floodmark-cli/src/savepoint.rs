//! `floodmark savepoint`.

use floodmark_base::{Result, bail};
use floodmark_state::store::{SAVEPOINT_KEYS, folder_of_job, take_savepoint};

use crate::console;

pub(crate) fn savepoint(location: &str, target: &str) -> Result<()> {
    let mut job = 1;
    while let Some(checkpoint) = take_savepoint(&folder_of_job(location, job), &folder_of_job(target, job))? {
        console::say(format_args!("Copied checkpoint {checkpoint} to {}.", folder_of_job(target, job)));
        job += 1;
    }
    if job == 1 {
        bail!(
            Invalid,
            "there is no checkpoint in {location}; give the location that the job has in --checkpoints"
        );
    }
    console::say(format_args!(
        "To start from it, run with a new location and --set {}={target}",
        SAVEPOINT_KEYS[0]
    ));
    Ok(())
}
