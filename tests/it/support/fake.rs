//! Fake secrets, so that no file holds anything shaped like a credential.

use std::sync::atomic::{AtomicU32, Ordering};

use sha2::{Digest, Sha256};

/// Another value each time. It changes between small letters, capitals and digits, so it never reads as a word.
pub fn fake_secret(length: usize) -> String {
    static MADE: AtomicU32 = AtomicU32::new(0);
    const CLASSES: [(u8, u8); 3] = [(b'a', 26), (b'A', 26), (b'0', 10)];
    let seed = MADE.fetch_add(1, Ordering::Relaxed);
    let bytes = (0..).flat_map(|block| Sha256::digest(format!("{seed}/{block}")));
    bytes
        .zip(CLASSES.iter().cycle())
        .take(length)
        .map(|(byte, (first, count))| char::from(first + byte % count))
        .collect()
}
