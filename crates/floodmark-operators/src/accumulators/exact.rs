//! Sums that are never rounded.
//!
//! Every finite DOUBLE is an integer times a power of two, and so is any sum of them. Kept in that form, a sum does
//! not depend on the order of its terms, and a term that is subtracted again leaves no trace. It is rounded once,
//! when a result is asked for.
//!
//! That integer may need 2,100 bits, but the values of one group are nearly always of similar size. So an [`Exact`]
//! has a *head* of fixed width, to which a term is added with one shift and one addition. Only when a term does not
//! fit does the head move to a *tail* of any length, on the heap, and start again from that term.

use arrow::datatypes::i256;
use num_bigint::{BigInt, Sign};
use serde::{Deserialize, Serialize};

/// An integer of fixed width.
pub(super) trait Mantissa: Copy + Default + PartialEq {
    /// These two give `None` where the result may not fit.
    fn shifted_left(self, bits: u32) -> Option<Self>;
    fn plus(self, other: Self) -> Option<Self>;
    fn to_big(self) -> BigInt;
    fn from_big(value: &BigInt) -> Option<Self>;
    fn leading_bits(self) -> Leading;
}

impl Mantissa for i128 {
    #[inline]
    fn shifted_left(self, bits: u32) -> Option<Self> {
        (bits < self.unsigned_abs().leading_zeros()).then(|| self << bits)
    }

    #[inline]
    fn plus(self, other: Self) -> Option<Self> {
        self.checked_add(other)
    }

    fn to_big(self) -> BigInt {
        self.into()
    }

    fn from_big(value: &BigInt) -> Option<Self> {
        value.try_into().ok()
    }

    #[inline]
    fn leading_bits(self) -> Leading {
        Leading { is_negative: self < 0, bits: self.unsigned_abs(), exponent: 0 }
    }
}

/// An integer of 256 bits, in a form that can be stored.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Wide(u128, i128);

impl Wide {
    #[inline]
    pub(super) fn get(self) -> i256 {
        i256::from_parts(self.0, self.1)
    }
}

impl From<i256> for Wide {
    #[inline]
    fn from(value: i256) -> Self {
        let (low, high) = value.to_parts();
        Self(low, high)
    }
}

impl Mantissa for Wide {
    #[inline]
    fn shifted_left(self, bits: u32) -> Option<Self> {
        // The square of a DOUBLE's mantissa nearly always takes this way.
        if self.1 == 0 && bits < u128::BITS {
            return Some(Self(self.0 << bits, (self.0 >> 1 >> (u128::BITS - 1 - bits)).cast_signed()));
        }
        (bits < self.get().wrapping_abs().leading_zeros()).then(|| (self.get() << bits as u8).into())
    }

    #[inline]
    fn plus(self, other: Self) -> Option<Self> {
        let (low, carry) = self.0.overflowing_add(other.0);
        Some(Self(low, self.1.checked_add(other.1)?.checked_add(carry.into())?))
    }

    fn to_big(self) -> BigInt {
        BigInt::from_signed_bytes_le(&self.get().to_le_bytes())
    }

    fn from_big(value: &BigInt) -> Option<Self> {
        let high = i128::try_from(value >> 128_u32).ok()?;
        Some(Self(u128::try_from(value & BigInt::from(u128::MAX)).ok()?, high))
    }

    fn leading_bits(self) -> Leading {
        let (low, high) = self.get().wrapping_abs().to_parts();
        let high = high.cast_unsigned();
        let (bits, dropped) = match u128::BITS - high.leading_zeros() {
            0 => (low, 0),
            dropped => {
                let kept = u128::BITS - dropped;
                (high << kept | low.unbounded_shr(dropped) | u128::from(low << kept != 0), dropped)
            }
        };
        Leading { is_negative: self.1 < 0, bits, exponent: dropped as i32 }
    }
}

/// The number `mantissa * 2^exponent`, of any length.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "(Vec<u8>, i32)", into = "(Vec<u8>, i32)")]
pub(super) struct Dyadic {
    pub(super) mantissa: BigInt,
    pub(super) exponent: i32,
}

impl From<(Vec<u8>, i32)> for Dyadic {
    fn from((bytes, exponent): (Vec<u8>, i32)) -> Self {
        Self { mantissa: BigInt::from_signed_bytes_le(&bytes), exponent }
    }
}

impl From<Dyadic> for (Vec<u8>, i32) {
    fn from(number: Dyadic) -> Self {
        (number.mantissa.to_signed_bytes_le(), number.exponent)
    }
}

impl Dyadic {
    pub(super) fn add(&mut self, other: Self) {
        let exponent = self.exponent.min(other.exponent);
        self.mantissa <<= self.exponent.abs_diff(exponent);
        self.mantissa += other.mantissa << other.exponent.abs_diff(exponent);
        self.exponent = exponent;
    }

    /// Drops the zeros that the mantissa ends with.
    fn shorten(&mut self) {
        let zeros = self.mantissa.trailing_zeros().unwrap_or(0);
        self.mantissa >>= zeros;
        self.exponent += zeros as i32;
    }

    pub(super) fn leading_bits(&self) -> Leading {
        let magnitude = self.mantissa.magnitude();
        let dropped = magnitude.bits().saturating_sub(u128::BITS.into());
        let is_cut = magnitude.trailing_zeros().is_some_and(|zeros| zeros < dropped);
        Leading {
            is_negative: self.mantissa.sign() == Sign::Minus,
            bits: u128::try_from(magnitude >> dropped).unwrap_or_default() | u128::from(is_cut),
            exponent: self.exponent + dropped as i32,
        }
    }
}

/// The number `head * 2^exponent + tail`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Exact<M> {
    head: M,
    exponent: i32,
    tail: Option<Box<Dyadic>>,
}

impl<M: Mantissa> Exact<M> {
    /// Adds `mantissa * 2^exponent`.
    #[inline]
    pub(super) fn add(&mut self, mantissa: M, exponent: i32) {
        // A negative distance becomes too long a shift.
        match mantissa.shifted_left((exponent - self.exponent) as u32).and_then(|term| self.head.plus(term)) {
            Some(sum) => self.head = sum,
            None => self.add_with_new_exponent(mantissa, exponent),
        }
    }

    #[inline(never)]
    fn add_with_new_exponent(&mut self, mantissa: M, exponent: i32) {
        if mantissa == M::default() {
            return;
        }
        let aligned = self.head.shifted_left((self.exponent - exponent) as u32);
        let sum = aligned.and_then(|head| head.plus(mantissa));
        if sum.is_none() && self.head != M::default() {
            self.add_to_tail(Dyadic { mantissa: self.head.to_big(), exponent: self.exponent });
        }
        (self.head, self.exponent) = (sum.unwrap_or(mantissa), exponent);
    }

    #[cold]
    pub(super) fn add_to_tail(&mut self, term: Dyadic) {
        match &mut self.tail {
            Some(tail) => tail.add(term),
            None => self.tail = Some(Box::new(term)),
        }
    }

    #[inline]
    pub(super) fn merge(&mut self, other: &Self) {
        self.add(other.head, other.exponent);
        if let Some(tail) = &other.tail {
            self.add_to_tail(Dyadic::clone(tail));
        }
    }

    /// The mantissa and the exponent, unless there is a tail.
    #[inline]
    pub(super) fn short(&self) -> Option<(M, i32)> {
        self.tail.is_none().then_some((self.head, self.exponent))
    }

    pub(super) fn whole(&self) -> Dyadic {
        let mut whole = Dyadic { mantissa: self.head.to_big(), exponent: self.exponent };
        if let Some(tail) = &self.tail {
            whole.add(Dyadic::clone(tail));
        }
        whole
    }

    /// Frees the tail if the head can hold the whole number, as it can again once an outlier has been subtracted.
    #[inline]
    pub(super) fn tidy(&mut self) {
        if self.tail.is_some() {
            let mut whole = self.whole();
            whole.shorten();
            if let Some(head) = M::from_big(&whole.mantissa) {
                *self = Self { head, exponent: whole.exponent, tail: None };
            }
        }
    }

    #[inline]
    pub(super) fn leading_bits(&self) -> Leading {
        match self.short() {
            Some((head, exponent)) => {
                let leading = head.leading_bits();
                Leading { exponent: leading.exponent + exponent, ..leading }
            }
            None => self.whole().leading_bits(),
        }
    }

    /// Roughly what the tail takes, if there is one.
    #[inline]
    pub(super) fn allocated_bytes(&self) -> usize {
        128 * usize::from(self.tail.is_some())
    }
}

/// The first 128 bits of a number. If any were dropped, the last is set, so that it rounds as the number does.
#[derive(Clone, Copy)]
pub(super) struct Leading {
    pub(super) is_negative: bool,
    pub(super) bits: u128,
    pub(super) exponent: i32,
}

impl Leading {
    /// The quotient has at least 64 bits, so it too rounds as the true one does.
    pub(super) fn divided_by(self, divisor: u64) -> Self {
        let shift = self.bits.leading_zeros() % u128::BITS;
        let (dividend, divisor) = (self.bits << shift, u128::from(divisor));
        let bits = (dividend / divisor) | u128::from(dividend % divisor != 0);
        Self { bits, exponent: self.exponent - shift as i32, ..self }
    }

    /// The nearest DOUBLE to the bits and their sign, without the exponent.
    #[inline]
    pub(super) fn nearest_double(self) -> f64 {
        if self.is_negative { -(self.bits as f64) } else { self.bits as f64 }
    }

    /// The same for FLOAT. Rounding to a DOUBLE first could give its neighbour.
    pub(super) fn nearest_float(self) -> f64 {
        // Half of the bits' value cannot round up to infinity. Only a long number has a bit to lose.
        let magnitude = match self.bits.leading_zeros() {
            0 => 2.0 * f64::from(((self.bits >> 1) | (self.bits & 1)) as f32),
            _ => f64::from(self.bits as f32),
        };
        if self.is_negative { -magnitude } else { magnitude }
    }
}

const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
const FRACTION_MASK: u64 = (1 << FRACTION_BITS) - 1;
const EXPONENT_MASK: u64 = 0x7FF;
const EXPONENT_BIAS: i32 = 1023;
const LEAST_NORMAL_EXPONENT: i32 = 1 - EXPONENT_BIAS;

/// A finite number as `mantissa * 2^exponent`, with the shortest mantissa.
#[inline]
pub(super) fn split(value: f64) -> (i64, i32) {
    let (biased, fraction) =
        ((value.to_bits() >> FRACTION_BITS) & EXPONENT_MASK, value.to_bits() & FRACTION_MASK);
    let magnitude = fraction | u64::from(biased != 0) << FRACTION_BITS;
    if magnitude == 0 {
        return (0, 0);
    }
    let zeros = magnitude.trailing_zeros();
    let mantissa = (magnitude >> zeros) as i64;
    let exponent = (biased as i32).max(1) - EXPONENT_BIAS - FRACTION_BITS as i32 + zeros as i32;
    (if value < 0.0 { -mantissa } else { mantissa }, exponent)
}

/// `value * 2^exponent`, for a value that is zero or normal. It is rounded at most once, if it is very small.
#[inline]
pub(super) fn scale(value: f64, exponent: i32) -> f64 {
    if value == 0.0 {
        return 0.0;
    }
    let total = ((value.to_bits() >> FRACTION_BITS) & EXPONENT_MASK) as i32 - EXPONENT_BIAS + exponent;
    let with_exponent = |exponent: i32| {
        let biased = (exponent.max(LEAST_NORMAL_EXPONENT) + EXPONENT_BIAS) as u64;
        f64::from_bits(value.to_bits() & !(EXPONENT_MASK << FRACTION_BITS) | biased << FRACTION_BITS)
    };
    match total {
        ..LEAST_NORMAL_EXPONENT => with_exponent(total - LEAST_NORMAL_EXPONENT) * f64::MIN_POSITIVE,
        LEAST_NORMAL_EXPONENT..=EXPONENT_BIAS => with_exponent(total),
        _ => f64::INFINITY.copysign(value),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounded(sum: &Exact<i128>) -> f64 {
        let leading = sum.leading_bits();
        scale(leading.nearest_double(), leading.exponent)
    }

    fn sum_of(values: &[f64]) -> Exact<i128> {
        let mut sum = Exact::default();
        values
            .iter()
            .map(|&value| split(value))
            .for_each(|(mantissa, exponent)| sum.add(mantissa.into(), exponent));
        sum
    }

    fn any_finite(random: &mut fastrand::Rng) -> f64 {
        let spread = [3, 60, 1023][random.usize(..3)];
        let biased = if random.u8(..20) == 0 { 0 } else { random.u64(1023 - spread..=1023 + spread) };
        f64::from_bits(random.u64(..) & !(EXPONENT_MASK << FRACTION_BITS) | biased << FRACTION_BITS)
    }

    /// The processor rounds a sum of two numbers correctly.
    #[test]
    fn two_terms_among_others_that_cancel_round_as_the_processor_does() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let (a, b) = (any_finite(&mut random), any_finite(&mut random));
            let others: Vec<_> = (0..random.usize(..5)).map(|_| any_finite(&mut random)).collect();
            let mut terms: Vec<_> = others.iter().flat_map(|&other| [other, -other]).chain([a, b]).collect();
            random.shuffle(&mut terms);
            let (first, second) = terms.split_at(random.usize(..terms.len()));
            let mut sum = sum_of(first);
            sum.merge(&sum_of(second));
            assert_eq!(rounded(&sum), a + b, "{terms:?}");
            sum.tidy();
            assert_eq!(rounded(&sum), a + b, "{terms:?}");
        }
    }

    #[test]
    fn only_values_of_very_different_sizes_need_a_tail() {
        let prices: Vec<_> =
            (1..100_000).map(|cents| f64::from(cents * 7919 % 100_000_000) / 100.0).collect();
        assert!(sum_of(&prices).short().is_some());
        let mut sum = sum_of(&[0.1, 1e300, 0.2, -1e300]);
        assert!(sum.short().is_none());
        sum.tidy();
        assert!(sum.short().is_some());
    }

    #[test]
    fn the_leading_bits_are_the_same_in_every_form() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let number = i256::from_parts(random.u128(..), random.i128(..)) >> random.u8(..) << random.u8(..);
            let (wide, big) = (Wide::from(number), Wide::from(number).to_big());
            assert!(Wide::from_big(&big) == Some(wide));
            let (a, b) = (wide.leading_bits(), Dyadic { mantissa: big, exponent: 0 }.leading_bits());
            assert_eq!((a.is_negative, a.bits, a.exponent), (b.is_negative, b.bits, b.exponent));
        }
    }
}
