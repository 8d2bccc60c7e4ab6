//! Any entry in a checkpoint folder is read or refused, and one that is read is what was stored.

#![no_main]

use floodmark_state::checkpoint::CheckpointStore;
use floodmark_state::store::DurableStore;
use xxhash_rust::xxh3::xxh3_64;

const MAGIC_AND_VERSION: &[u8] = b"FLOODMRK\x02\0\0\0";
const FILES: &[u8] = b"files";
/// The kind, the job and the checkpoint's number.
const HEAD_FIELD_BYTES: usize = 20;

fn with_checksum(content: &[u8]) -> Vec<u8> {
    [content, &xxh3_64(content).to_le_bytes()].concat()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let read = |entry: &[u8]| {
        std::fs::write(folder.path().join("000000000001.checkpoint"), entry).expect("a writable folder");
        DurableStore::new(&folder.path().to_string_lossy()).and_then(|store| store.latest())
    };
    let _ = read(bytes);

    // No fuzzer guesses a checksum, so the same bytes are tried again with good ones.
    let Some((head, body)) = bytes.split_at_checked(HEAD_FIELD_BYTES) else { return };
    let head = with_checksum(&[MAGIC_AND_VERSION, head].concat());
    if let Ok(Some(checkpoint)) = read(&with_checksum(&[&head, body].concat())) {
        // The list of files is not among the sections that are handed out.
        if body.windows(FILES.len()).any(|name| name == FILES) {
            return;
        }
        let fields = checkpoint.sections.iter().flat_map(|section| [section.name.as_bytes(), &section.bytes]);
        let stored = fields.flat_map(|field| [&(field.len() as u64).to_le_bytes(), field].concat());
        assert_eq!(stored.collect::<Vec<_>>(), body);
    }
});
