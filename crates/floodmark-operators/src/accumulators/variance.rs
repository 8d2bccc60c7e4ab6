//! Variance and standard deviation of integers and decimals, from the exact sums of their values and squares.

use arrow::array::{Decimal128Builder, Int64Builder};
use arrow::datatypes::i256;
use floodmark_base::Result;
use num_bigint::{BigInt, BigUint};
use serde::{Deserialize, Serialize};

use super::arguments::Numbers;
use super::bounds::Bounds;
use super::exact::{Exact, Mantissa, Wide};
use super::function::Function;
use super::stored::Stored;

/// Which of the four functions it is.
#[derive(Clone, Copy)]
pub(super) struct Spread {
    pub(super) of_sample: bool,
    pub(super) square_root: bool,
}

impl Spread {
    /// `None` if there are too few values.
    pub(super) fn divisor(self, count: i64) -> Option<i64> {
        Some(count - i64::from(self.of_sample)).filter(|&divisor| divisor > 0)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct ExactMoments {
    pub(super) count: i64,
    pub(super) sum: Wide,
    /// Six squares of 38 digits can exceed 256 bits. Its exponent is always zero.
    pub(super) squares: Exact<Wide>,
}

impl ExactMoments {
    fn add(&mut self, value: i256, times: i64) {
        let weighted = value.wrapping_mul(times.into());
        self.count += times;
        self.sum = self.sum.get().wrapping_add(weighted).into();
        self.squares.add(weighted.wrapping_mul(value).into(), 0);
    }

    fn merge(&mut self, later: &Self) {
        self.count += later.count;
        self.sum = self.sum.get().wrapping_add(later.sum.get()).into();
        self.squares.merge(&later.squares);
    }

    /// The variance times `factor * 10^shift`, or the square root of that, rounded down.
    fn spread(&self, spread: Spread, factor: u8, shift: i32) -> Option<BigInt> {
        let denominator = self.count as u128 * spread.divisor(self.count)? as u128;
        let (up, down) = (shift.max(0).unsigned_abs(), shift.min(0).unsigned_abs());
        let in_128_bits = || {
            let (sum, squares) = (self.sum.get().to_i128()?, self.squares.short()?.0.get().to_i128()?);
            let numerator = squares.checked_mul(self.count.into())?.checked_sub(sum.checked_pow(2)?)?;
            let numerator = u128::try_from(numerator).ok()?.checked_mul(factor.into())?;
            let scaled = numerator.checked_mul(10_u128.checked_pow(up)?)?
                / denominator.checked_mul(10_u128.checked_pow(down)?)?;
            Some(BigInt::from(if spread.square_root { scaled.isqrt() } else { scaled }))
        };
        in_128_bits().or_else(|| {
            let numerator = self.squares.whole().mantissa * self.count - self.sum.to_big().pow(2);
            // It is negative only if rows were retracted that the state never had.
            let (numerator, ten) = (numerator.to_biguint()?, BigUint::from(10_u8));
            let scaled = numerator * factor * ten.pow(up) / (ten.pow(down) * denominator);
            Some(BigInt::from(if spread.square_root { scaled.sqrt() } else { scaled }))
        })
    }
}

/// The result is cut towards zero.
#[derive(Clone)]
pub(super) struct IntegerVariance {
    pub(super) spread: Spread,
    pub(super) bounds: Bounds,
}

impl Function for IntegerVariance {
    type Argument = Numbers<i64>;
    type State = Stored<ExactMoments>;
    type Results = Int64Builder;

    fn add(&self, Stored(state): &mut Self::State, value: i64, times: i64) {
        state.add(value.into(), times);
    }

    fn merge(&self, Stored(state): &mut Self::State, Stored(later): &Self::State) {
        state.merge(later);
    }

    fn emit(&self, Stored(state): &mut Self::State, results: &mut Int64Builder) -> Result<()> {
        let checked = |result: BigInt| match i64::try_from(&result) {
            Ok(result) => self.bounds.integer(result.into()),
            // Flink computes a deviation in a DOUBLE, which Java's cast saturates.
            Err(_) if self.bounds.wraps => Ok(i64::MAX),
            Err(_) => Err(self.bounds.overflow(result)),
        };
        results.append_option(state.spread(self.spread, 1, 0).map(checked).transpose()?);
        Ok(())
    }
}

/// Halves are rounded up.
#[derive(Clone)]
pub(super) struct DecimalVariance {
    pub(super) spread: Spread,
    pub(super) scale: i32,
    pub(super) result_scale: i32,
    pub(super) bounds: Bounds,
}

impl Function for DecimalVariance {
    type Argument = Numbers<i128>;
    type State = Stored<ExactMoments>;
    type Results = Decimal128Builder;

    fn add(&self, Stored(state): &mut Self::State, value: i128, times: i64) {
        state.add(i256::from_i128(value), times);
    }

    fn merge(&self, Stored(state): &mut Self::State, Stored(later): &Self::State) {
        state.merge(later);
    }

    fn emit(&self, Stored(state): &mut Self::State, results: &mut Decimal128Builder) -> Result<()> {
        // Twice the result, rounded down, tells which way to round it.
        let doubled = if self.spread.square_root {
            state.spread(self.spread, 4, 2 * (self.result_scale - self.scale))
        } else {
            state.spread(self.spread, 2, self.result_scale - 2 * self.scale)
        };
        let digits = doubled.map(|doubled| self.bounds.decimal::<BigInt>((doubled + 1_u8) >> 1_u8));
        results.append_option(digits.transpose()?.flatten());
        Ok(())
    }

    fn allocated_bytes(Stored(state): &Self::State) -> usize {
        state.squares.allocated_bytes()
    }
}
