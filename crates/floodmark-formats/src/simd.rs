//! Byte searches over 32-byte windows, with AVX2 where the processor has it.
//!
//! This is the crate's only `unsafe`. Every load is from a reference to a whole window, so the one
//! thing to uphold is that an [`Avx2`] exists only on a processor that has the instructions.

pub(crate) const WINDOW_BYTES: usize = 32;
pub(crate) type Window = [u8; WINDOW_BYTES];

pub(crate) const BLOCK_BYTES: usize = 2 * WINDOW_BYTES;

/// The marks of both windows of a block, as one word. A closure would not be inlined.
macro_rules! block_marks {
    ($block:expr, |$window:ident| $marks:expr) => {{
        let block: &[u8; $crate::simd::BLOCK_BYTES] = $block;
        let (windows, mut marks) = (block.as_chunks().0, 0);
        for (index, $window) in windows.iter().enumerate() {
            marks |= u64::from($marks) << (index * $crate::simd::WINDOW_BYTES);
        }
        marks
    }};
}
pub(crate) use block_marks;

/// The 32 bytes from `at`, unless the text ends first.
#[inline(always)]
pub(crate) fn window(text: &[u8], at: usize) -> Option<&Window> {
    text.get(at..)?.first_chunk()
}

/// Appends `text[start..end]`.
#[inline(always)]
pub(crate) fn append(out: &mut Vec<u8>, text: &[u8], start: usize, end: usize) {
    let new_len = out.len() + (end - start);
    match window(text, start) {
        // Copying a whole window is two instructions, where copying the exact length is a call.
        Some(window) if end - start <= WINDOW_BYTES => {
            out.extend_from_slice(window);
            out.truncate(new_len);
        }
        _ => out.extend_from_slice(&text[start..end]),
    }
}

/// How often `byte` is in the text, and whether all of it is ASCII. One pass costs what either alone does.
pub(crate) fn survey(text: &[u8], byte: u8) -> (u64, bool) {
    let (blocks, tail) = text.as_chunks::<BLOCK_BYTES>();
    let (mut count, mut bits) =
        (tail.iter().filter(|other| **other == byte).count() as u64, [0; BLOCK_BYTES]);
    with_lanes!(|_lanes| {
        for run in blocks.chunks(u8::MAX.into()) {
            let mut counts = [0_u8; BLOCK_BYTES];
            for block in run {
                for index in 0..BLOCK_BYTES {
                    counts[index] += u8::from(block[index] == byte);
                    bits[index] |= block[index];
                }
            }
            count += counts.into_iter().map(u64::from).sum::<u64>();
        }
    });
    (count, bits.is_ascii() && tail.is_ascii())
}

/// One instruction set. A search within a window gives an index, or 32 if it finds nothing.
pub(crate) trait Lanes: Copy {
    /// Runs `work` in a function that may use these instructions. The searches are fast only when
    /// they are inlined into it, hence the `#[inline(always)]` on the way down.
    fn enter<R>(self, work: impl FnOnce() -> R) -> R;

    /// A bit for each byte that is `byte`.
    fn mark_equal(self, window: &Window, byte: u8) -> u32;

    /// A bit for each *stop*: a byte that is `a`, `b` or a control character.
    fn mark_stops(self, window: &Window, a: u8, b: u8) -> u32;

    #[inline(always)]
    fn first_stop(self, window: &Window, a: u8, b: u8) -> usize {
        self.mark_stops(window, a, b).trailing_zeros() as usize
    }

    fn first_non_digit(self, window: &Window) -> usize;

    /// Whether two windows agree in their first `len` bytes. A longer `len` than theirs never does.
    #[cfg_attr(not(feature = "arrow"), allow(dead_code, reason = "only SQL uses it"))]
    fn starts_alike(self, left: &Window, right: &Window, len: usize) -> bool;

    /// The position of the next `a`, `b` or control character, or else the end of the text.
    #[inline(always)]
    fn find_stop(self, text: &[u8], mut at: usize, a: u8, b: u8) -> usize {
        while let Some(window) = window(text, at) {
            let index = self.first_stop(window, a, b);
            if index < WINDOW_BYTES {
                return at + index;
            }
            at += WINDOW_BYTES;
        }
        find_in_tail(text, at, move |byte| byte == a || byte == b || byte < b' ')
    }

    /// The position of the next byte that is not a digit, or else the end of the text.
    #[inline(always)]
    fn skip_digits(self, text: &[u8], mut at: usize) -> usize {
        while let Some(window) = window(text, at) {
            let index = self.first_non_digit(window);
            if index < WINDOW_BYTES {
                return at + index;
            }
            at += WINDOW_BYTES;
        }
        find_in_tail(text, at, |byte| !byte.is_ascii_digit())
    }
}

#[cold]
#[inline(never)]
fn find_in_tail(text: &[u8], at: usize, is_wanted: impl Fn(u8) -> bool) -> usize {
    (at..text.len()).find(|&at| is_wanted(text[at])).unwrap_or(text.len())
}

/// Evaluates an expression with the best [`Lanes`] of this processor.
macro_rules! with_lanes {
    (|$lanes:ident| $work:expr) => {
        'done: {
            #[cfg(target_arch = "x86_64")]
            if let Some($lanes) = $crate::simd::Avx2::detect() {
                break 'done $crate::simd::Lanes::enter(
                    $lanes,
                    #[inline(always)]
                    || $work,
                );
            }
            let $lanes = $crate::simd::Portable;
            $work
        }
    };
}
pub(crate) use with_lanes;

/// Eight bytes at a time in an ordinary register.
#[derive(Clone, Copy)]
pub(crate) struct Portable;

pub(crate) const fn repeated(byte: u8) -> u64 {
    u64::from_ne_bytes([byte; 8])
}

/// Marks the bytes under `limit` in their top bit.
#[inline(always)]
fn mark_below(word: u64, limit: u8) -> u64 {
    !(((word & repeated(0x7f)) + repeated(0x80 - limit)) | word) & repeated(0x80)
}

#[inline(always)]
fn mark_stops(word: u64, a: u8, b: u8) -> u64 {
    mark_below(word ^ repeated(a), 1) | mark_below(word ^ repeated(b), 1) | mark_below(word, b' ')
}

/// Packs the marks of a window's words into a bit for each byte.
#[inline(always)]
fn gather(window: &Window, marks_of: impl Fn(u64) -> u64) -> u32 {
    let bits = |index| (marks_of(word_at(window, index)).wrapping_mul(0x0002_0408_1020_4081) >> 56) as u8;
    u32::from_le_bytes(std::array::from_fn(bits))
}

/// Marks the bytes that are not ASCII digits. Only the lowest mark can be relied on.
#[inline(always)]
pub(crate) fn mark_non_digits(word: u64) -> u64 {
    let values = word ^ repeated(b'0');
    (values.wrapping_add(repeated(0x80 - 10)) | values) & repeated(0x80)
}

#[inline(always)]
fn word_at(window: &Window, index: usize) -> u64 {
    u64::from_le_bytes(window.as_chunks().0[index])
}

#[inline(always)]
fn first_marked(marks_of_word: impl Fn(usize) -> u64) -> usize {
    for index in 0..WINDOW_BYTES / 8 {
        let marks = marks_of_word(index);
        if marks != 0 {
            return index * 8 + marks.trailing_zeros() as usize / 8;
        }
    }
    WINDOW_BYTES
}

impl Lanes for Portable {
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    fn mark_equal(self, window: &Window, byte: u8) -> u32 {
        gather(window, |word| mark_below(word ^ repeated(byte), 1))
    }

    #[inline(always)]
    fn mark_stops(self, window: &Window, a: u8, b: u8) -> u32 {
        gather(window, |word| mark_stops(word, a, b))
    }

    #[inline(always)]
    fn first_stop(self, window: &Window, a: u8, b: u8) -> usize {
        first_marked(|index| mark_stops(word_at(window, index), a, b))
    }

    #[inline(always)]
    fn first_non_digit(self, window: &Window) -> usize {
        first_marked(|index| mark_non_digits(word_at(window, index)))
    }

    #[inline(always)]
    fn starts_alike(self, left: &Window, right: &Window, len: usize) -> bool {
        first_marked(|index| word_at(left, index) ^ word_at(right, index)) >= len
    }
}

#[cfg(target_arch = "x86_64")]
pub(crate) use avx2::Avx2;

#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code, reason = "instructions that are chosen at run time")]
mod avx2 {
    use std::arch::x86_64::{
        _mm256_add_epi8, _mm256_cmpeq_epi8, _mm256_cmpgt_epi8, _mm256_loadu_si256, _mm256_min_epu8,
        _mm256_movemask_epi8, _mm256_or_si256, _mm256_set1_epi8,
    };

    use super::{Lanes, WINDOW_BYTES, Window};

    /// Proof that this processor has AVX2, BMI1, BMI2 and POPCNT.
    #[derive(Clone, Copy)]
    pub(crate) struct Avx2(());

    impl Avx2 {
        pub(crate) fn detect() -> Option<Self> {
            let has_bmi = is_x86_feature_detected!("bmi1") && is_x86_feature_detected!("bmi2");
            (has_bmi && is_x86_feature_detected!("popcnt") && is_x86_feature_detected!("avx2"))
                .then_some(Self(()))
        }
    }

    #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
    fn with_features<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    impl Lanes for Avx2 {
        #[inline(always)]
        fn enter<R>(self, work: impl FnOnce() -> R) -> R {
            // SAFETY: `self` proves that the processor has these features.
            unsafe { with_features(work) }
        }

        #[inline(always)]
        fn mark_equal(self, window: &Window, byte: u8) -> u32 {
            // SAFETY: `self` proves AVX2, and the unaligned load reads exactly the window.
            let marks = unsafe {
                let bytes = _mm256_loadu_si256(window.as_ptr().cast());
                _mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(byte as i8)))
            };
            marks as u32
        }

        #[inline(always)]
        fn mark_stops(self, window: &Window, a: u8, b: u8) -> u32 {
            // SAFETY: as in `mark_equal`.
            let marks = unsafe {
                let bytes = _mm256_loadu_si256(window.as_ptr().cast());
                let is_a = _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(a as i8));
                let is_b = _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(b as i8));
                let is_control = _mm256_cmpeq_epi8(bytes, _mm256_min_epu8(bytes, _mm256_set1_epi8(0x1f)));
                _mm256_movemask_epi8(_mm256_or_si256(_mm256_or_si256(is_a, is_b), is_control))
            };
            marks as u32
        }

        #[inline(always)]
        fn first_non_digit(self, window: &Window) -> usize {
            // SAFETY: as in `mark_equal`.
            let marks = unsafe {
                // Moves the digits to the ten lowest signed values.
                let shift = _mm256_set1_epi8((0x80 - b'0') as i8);
                let bytes = _mm256_add_epi8(_mm256_loadu_si256(window.as_ptr().cast()), shift);
                _mm256_movemask_epi8(_mm256_cmpgt_epi8(bytes, _mm256_set1_epi8(i8::MIN + 9)))
            };
            marks.trailing_zeros() as usize
        }

        #[inline(always)]
        fn starts_alike(self, left: &Window, right: &Window, len: usize) -> bool {
            // SAFETY: as in `mark_equal`.
            let equal = unsafe {
                let left = _mm256_loadu_si256(left.as_ptr().cast());
                _mm256_movemask_epi8(_mm256_cmpeq_epi8(left, _mm256_loadu_si256(right.as_ptr().cast())))
            };
            let wanted = (1_u64 << len.min(2 * WINDOW_BYTES - 1)) - 1;
            wanted & !u64::from(equal as u32) == 0
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(lanes: impl Lanes) {
        let first = |window: &Window, is_wanted: &dyn Fn(u8) -> bool| {
            window.iter().position(|byte| is_wanted(*byte)).unwrap_or(WINDOW_BYTES)
        };
        let mut random = fastrand::Rng::with_seed(1);
        for (byte, at) in (0..=u8::MAX).flat_map(|byte| (0..WINDOW_BYTES).map(move |at| (byte, at))) {
            let digits: Window = std::array::from_fn(|_| random.u8(b'0'..=b'9'));
            let mut window = digits;
            window[at] = byte;
            window[random.usize(at..WINDOW_BYTES)] = random.u8(..);
            let stop = first(&window, &|byte| byte == b'"' || byte == b'\\' || byte < b' ');
            assert_eq!(lanes.first_stop(&window, b'"', b'\\'), stop);
            assert_eq!(lanes.first_non_digit(&window), first(&window, &|byte| !byte.is_ascii_digit()));
            let marks = |is_wanted: &dyn Fn(u8) -> bool| {
                window.iter().rev().fold(0, |marks, byte| marks << 1 | u32::from(is_wanted(*byte)))
            };
            assert_eq!(lanes.mark_equal(&window, b'1'), marks(&|byte| byte == b'1'));
            assert_eq!(
                lanes.mark_stops(&window, b'2', b'3'),
                marks(&|byte| matches!(byte, b'2' | b'3' | ..b' '))
            );
            let same = window.iter().zip(digits).take_while(|(left, right)| **left == *right).count();
            assert!(
                lanes.starts_alike(&window, &digits, same) && !lanes.starts_alike(&window, &digits, same + 1)
            );
        }
    }

    #[test]
    fn a_survey_counts_past_a_byte_and_sees_every_byte() {
        let mut text = vec![b'\n'; 300 * BLOCK_BYTES + 5];
        assert_eq!(survey(&text, b'\n'), (text.len() as u64, true));
        for at in [0, 256 * BLOCK_BYTES + 63, text.len() - 1] {
            text[at] = 0x80;
            assert_eq!(survey(&text, b'\n'), (text.len() as u64 - 1, false));
            text[at] = b'\n';
        }
    }

    #[test]
    fn every_instruction_set_agrees_with_a_plain_search() {
        check(Portable);
        with_lanes!(|lanes| check(lanes));
    }
}
