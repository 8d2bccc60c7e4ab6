//! Which files a path stands for.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use floodmark_runtime::options::closest;
use floodmark_runtime::{Error, Result, bail, error, io_error};

/// The file itself, or all that are under a folder or match a glob, in order of their paths.
///
/// As in Flink, files and folders whose names start with `.` or `_` are passed over.
pub fn list_files(path: &Path) -> Result<Vec<String>> {
    let mut listing = Listing::default();
    match (fs::metadata(path), path.to_str().filter(|text| text.contains(['*', '?', '[']))) {
        (Ok(found), _) => listing.add(path.to_owned(), found.is_dir())?,
        (Err(_), Some(pattern)) => listing.add_matches(pattern, matches(pattern)?)?,
        (Err(cause), None) => return Err(cannot_find(path, cause)),
    }
    listing.files.sort_unstable();
    listing.files.dedup();
    Ok(listing.files)
}

#[derive(Default)]
struct Listing {
    files: Vec<String>,
    /// Links may lead to a folder twice, or in a circle.
    folders: HashSet<PathBuf>,
}

impl Listing {
    fn add_matches(&mut self, pattern: &str, matches: glob::Paths) -> Result<()> {
        for path in matches {
            let path = match path {
                Ok(path) => path,
                Err(cause) if is_gone(cause.error()) => continue,
                Err(cause) => bail!(Io, "cannot list '{}': {}", cause.path().display(), cause.error()),
            };
            if !is_hidden(&path) || is_hidden(Path::new(pattern)) {
                self.add_found(path)?;
            }
        }
        Ok(())
    }

    fn add_found(&mut self, path: PathBuf) -> Result<()> {
        match fs::metadata(&path) {
            Ok(found) if found.is_dir() || found.is_file() => self.add(path, found.is_dir()),
            Ok(_) => bail!(
                Io,
                "'{}' is a pipe or a device, which is read only if it is named by itself",
                path.display()
            ),
            Err(cause) if is_gone(&cause) && !path.is_symlink() => Ok(()),
            Err(cause) => Err(cannot_find(&path, cause)),
        }
    }

    fn add(&mut self, path: PathBuf, is_folder: bool) -> Result<()> {
        if !is_folder {
            let name = path.into_os_string().into_string();
            self.files.push(
                name.map_err(|name| {
                    error!(Io, "the name '{}' is not UTF-8; rename the file", name.display())
                })?,
            );
            return Ok(());
        }
        let mut entries = match self.unseen_entries(&path) {
            Ok(entries) => entries,
            Err(cause) if is_gone(&cause) => return Ok(()),
            Err(cause) => return Err(io_error(format_args!("cannot list '{}'", path.display()), cause)),
        };
        entries.sort_unstable();
        entries.into_iter().filter(|entry| !is_hidden(entry)).try_for_each(|entry| self.add_found(entry))
    }

    fn unseen_entries(&mut self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        if !self.folders.insert(folder.canonicalize()?) {
            return Ok(Vec::new());
        }
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
    }
}

fn matches(pattern: &str) -> Result<glob::Paths> {
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    glob::glob_with(pattern, options).map_err(|cause| error!(Invalid, "the glob '{pattern}': {}", cause.msg))
}

/// Whether what the listing had just found has been moved away or removed.
fn is_gone(cause: &io::Error) -> bool {
    cause.kind() == io::ErrorKind::NotFound
}

pub(super) fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| matches!(name.as_encoded_bytes(), [b'.' | b'_', ..]))
}

fn cannot_find(path: &Path, cause: io::Error) -> Error {
    if cause.kind() != io::ErrorKind::NotFound {
        return io_error(format_args!("cannot open '{}'", path.display()), cause);
    }
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let neighbours: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let hint = match (
        closest(&name, neighbours.iter().map(String::as_str).filter(|other| *other != name)),
        std::env::current_dir(),
    ) {
        (Some(other), _) => format!("; did you mean '{}'?", path.with_file_name(other).display()),
        (None, Ok(folder)) if path.is_relative() => {
            format!(" in the working directory, {}", folder.display())
        }
        _ => String::new(),
    };
    error!(Io, "there is no file or folder '{}'{hint}", path.display()).caused_by(cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_goes_while_it_is_listed_is_empty() {
        let root = tempfile::tempdir().unwrap();
        for name in ["a", "b", "c"] {
            fs::create_dir(root.path().join(name)).unwrap();
            fs::write(root.path().join(name).join("1.csv"), "").unwrap();
        }
        let pattern = format!("{}/*/*.csv", root.path().display());
        let mut rest = matches(&pattern).unwrap();
        // By its first match the glob has seen all three folders, and entered one.
        rest.next().unwrap().unwrap();
        fs::remove_dir_all(root.path().join("b")).unwrap();

        let mut listing = Listing::default();
        listing.add(root.path().join("b"), true).unwrap();
        listing.add_matches(&pattern, rest).unwrap();
        assert_eq!(listing.files, [root.path().join("c/1.csv").to_str().unwrap()]);
    }
}
