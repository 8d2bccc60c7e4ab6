//! SUM, AVG, variance and deviation of FLOAT and DOUBLE, from [exact](super::exact) sums.
//!
//! A result depends only on which values a group has, and not on their order or on those that it once had.

use arrow::array::Float64Builder;
use arrow::datatypes::i256;
use floodmark_base::Result;
use serde::{Deserialize, Serialize};

use super::arguments::Numbers;
use super::exact::{Dyadic, Exact, Leading, Wide, scale, split};
use super::function::Function;
use super::stored::Stored;
use super::sums::Total;
use super::variance::Spread;

/// How many of a group's values are not finite. They are counted, since they cannot be subtracted.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct NotFinite {
    nans: i64,
    positive_infinities: i64,
    negative_infinities: i64,
}

impl NotFinite {
    fn sum(&self) -> f64 {
        match (self.nans != 0, self.positive_infinities != 0, self.negative_infinities != 0) {
            (false, true, false) => f64::INFINITY,
            (false, false, true) => f64::NEG_INFINITY,
            _ => f64::NAN,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct FloatTotal {
    pub(super) count: i64,
    /// Of the finite values.
    pub(super) sum: Exact<i128>,
    not_finite: Option<Box<NotFinite>>,
}

impl FloatTotal {
    #[inline]
    fn add(&mut self, value: f64, times: i64) {
        self.count += times;
        if value.is_finite() {
            let (mantissa, exponent) = split(value);
            self.sum.add(i128::from(mantissa) * i128::from(times), exponent);
        } else {
            self.add_not_finite(value, times);
        }
    }

    #[cold]
    pub(super) fn add_not_finite(&mut self, value: f64, times: i64) {
        let times_if = |is_so: bool| if is_so { times } else { 0 };
        self.merge_not_finite(&NotFinite {
            nans: times_if(value.is_nan()),
            positive_infinities: times_if(value == f64::INFINITY),
            negative_infinities: times_if(value == f64::NEG_INFINITY),
        });
    }

    fn merge_not_finite(&mut self, other: &NotFinite) {
        let own = self.not_finite.get_or_insert_default();
        own.nans += other.nans;
        own.positive_infinities += other.positive_infinities;
        own.negative_infinities += other.negative_infinities;
        self.not_finite.take_if(|counts| **counts == NotFinite::default());
    }

    #[inline]
    fn merge(&mut self, later: &Self) {
        self.count += later.count;
        self.sum.merge(&later.sum);
        if let Some(not_finite) = &later.not_finite {
            self.merge_not_finite(not_finite);
        }
    }
}

#[derive(Clone)]
pub(super) struct FloatSum {
    pub(super) total: Total,
    /// Whether the sum is to be rounded to a FLOAT.
    pub(super) single_precision: bool,
}

impl Function for FloatSum {
    type Argument = Numbers<f64>;
    type State = Stored<FloatTotal>;
    type Results = Float64Builder;

    #[inline]
    fn add(&self, Stored(state): &mut Self::State, value: f64, times: i64) {
        state.add(value, times);
    }

    #[inline]
    fn merge(&self, Stored(state): &mut Self::State, Stored(later): &Self::State) {
        state.merge(later);
    }

    fn emit(&self, Stored(state): &mut Self::State, results: &mut Float64Builder) -> Result<()> {
        state.sum.tidy();
        let sum = state.sum.leading_bits();
        results.append_option(match (self.total, &state.not_finite) {
            (total, _) if total.is_null(state.count) => None,
            (_, Some(not_finite)) => Some(not_finite.sum()),
            // The exponent comes last, so that a mean is finite even if the sum would not be.
            (Total::Mean, None) => Some(scale(sum.nearest_double() / state.count as f64, sum.exponent)),
            (_, None) if self.single_precision => Some(scale(sum.nearest_float(), sum.exponent)),
            (_, None) => Some(scale(sum.nearest_double(), sum.exponent)),
        });
        Ok(())
    }

    #[inline]
    fn allocated_bytes(Stored(state): &Self::State) -> usize {
        state.sum.allocated_bytes()
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct FloatMoments {
    pub(super) total: FloatTotal,
    pub(super) squares: Exact<Wide>,
}

impl FloatMoments {
    /// `count * squares - sum^2`. The two can agree in all but their last bits, which is why they must be exact.
    fn scaled_deviations(&self) -> Leading {
        let count = self.total.count;
        if let Some(((sum, sum_exponent), (squares, exponent))) =
            self.total.sum.short().zip(self.squares.short())
            && let Some(scaled_squares) = squares.get().checked_mul(count.into())
        {
            let (sum, mut difference) = (i256::from_i128(sum), Exact::<Wide>::default());
            difference.add(scaled_squares.into(), exponent);
            difference.add(sum.wrapping_mul(sum).wrapping_neg().into(), 2 * sum_exponent);
            return difference.leading_bits();
        }
        let (sum, mut difference) = (self.total.sum.whole(), self.squares.whole());
        difference.mantissa *= count;
        difference.add(Dyadic { mantissa: -sum.mantissa.pow(2), exponent: 2 * sum.exponent });
        difference.leading_bits()
    }
}

#[derive(Clone)]
pub(super) struct FloatVariance(pub(super) Spread);

impl Function for FloatVariance {
    type Argument = Numbers<f64>;
    type State = Stored<FloatMoments>;
    type Results = Float64Builder;

    #[inline]
    fn add(&self, Stored(state): &mut Self::State, value: f64, times: i64) {
        state.total.add(value, times);
        if value.is_finite() {
            let (mantissa, exponent) = split(value);
            let square = i256::from_i128(i128::from(mantissa) * i128::from(mantissa));
            let term = if times == 1 { square } else { square.wrapping_mul(times.into()) };
            state.squares.add(term.into(), 2 * exponent);
        }
    }

    fn merge(&self, Stored(state): &mut Self::State, Stored(later): &Self::State) {
        state.total.merge(&later.total);
        state.squares.merge(&later.squares);
    }

    fn emit(&self, Stored(state): &mut Self::State, results: &mut Float64Builder) -> Result<()> {
        state.total.sum.tidy();
        state.squares.tidy();
        results.append_option(self.0.divisor(state.total.count).map(|divisor| {
            if state.total.not_finite.is_some() {
                return f64::NAN;
            }
            // The sum of the squared distances from the mean.
            let deviations = state.scaled_deviations().divided_by(state.total.count.unsigned_abs());
            // It is negative only in a state that was migrated from rounded sums.
            let (variance, exponent) =
                (deviations.nearest_double().max(0.0) / divisor as f64, deviations.exponent);
            if self.0.square_root {
                scale(scale(variance, exponent.rem_euclid(2)).sqrt(), exponent.div_euclid(2))
            } else {
                scale(variance, exponent)
            }
        }));
        Ok(())
    }

    #[inline]
    fn allocated_bytes(Stored(state): &Self::State) -> usize {
        state.total.sum.allocated_bytes() + state.squares.allocated_bytes()
    }
}
