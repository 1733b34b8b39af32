//! What a count of failures says about their rate: exact binomial bounds, at 95% confidence.

use crate::model::Record;

/// The chance of at most `failures` in `runs`.
fn at_most(failures: usize, runs: usize, rate: f64) -> f64 {
    let none = runs as f64 * (-rate).ln_1p();
    let next = |log: &mut f64, count: usize| {
        *log += ((runs - count) as f64 / (count + 1) as f64 * rate / (1.0 - rate)).ln();
        Some(log.exp())
    };
    none.exp() + (0..failures).scan(none, next).sum::<f64>()
}

/// The highest rate that gives so few failures with more than this chance.
fn upper(failures: usize, runs: usize, chance: f64) -> f64 {
    let halve = |(low, high): (f64, f64), _| match (low + high) / 2.0 {
        middle if at_most(failures, runs, middle) > chance => (middle, high),
        middle => (low, middle),
    };
    (0..40).fold((0.0, 1.0), halve).1
}

fn interval(failures: usize, runs: usize) -> [f64; 2] {
    match failures {
        // Only one side is in doubt.
        0 => [0.0, upper(0, runs, 0.05)],
        _ => [1.0 - upper(runs - failures, runs, 0.025), upper(failures, runs, 0.025)],
    }
}

/// Fisher's exact test: the chance that luck alone gives `worse` so large a share of the failures.
pub fn chance_of_luck(worse: &Record, better: &Record) -> f64 {
    let (runs, failures) = (
        worse.outcome.runs + better.outcome.runs,
        worse.outcome.failures + better.outcome.failures,
    );
    let add_logarithm = |sum: &mut f64, number: usize| {
        *sum += (number.max(1) as f64).ln();
        Some(*sum)
    };
    let log_factorials = Vec::from_iter((0..=runs).scan(0.0, add_logarithm));
    let log_choose =
        |n: usize, k: usize| log_factorials[n] - log_factorials[k] - log_factorials[n - k];
    let log_chance = |own: usize| {
        log_choose(worse.outcome.runs, own) + log_choose(better.outcome.runs, failures - own)
            - log_choose(runs, failures)
    };
    (worse.outcome.failures..=failures.min(worse.outcome.runs))
        .map(|own| log_chance(own).exp())
        .sum()
}

fn percent(rate: f64) -> String {
    let decimals = if rate < 0.1 { 1.0 - (rate * 100.0).log10().floor() } else { 0.0 };
    format!("{:.*}%", decimals.min(6.0) as usize, rate * 100.0)
}

impl Record {
    /// The bounds on its rate of failure, if it was racy or repeated.
    pub fn rate(&self) -> Option<[f64; 2]> {
        let counts = self.outcome.runs > usize::from(self.racing.is_none())
            && self.outcome.failures <= self.outcome.runs;
        // The runs of an exploration are chosen, and so have no rate.
        (counts && self.coverage.is_none())
            .then(|| interval(self.outcome.failures, self.outcome.runs))
    }

    pub fn confidence(&self) -> Option<String> {
        let ([low, high], runs) =
            (self.rate()?.map(percent), crate::text::count(self.outcome.runs, "run"));
        if let Some(places) = self.racing.as_ref().and_then(|racing| racing.places) {
            let failed = match self.outcome.failures {
                0 => format!("no failure in {runs}"),
                failures => format!("{failures} of {runs} failed"),
            };
            return Some(match self.outcome.runs >= places {
                true => format!("{failed}, which tried each place in the compile"),
                false => format!(
                    "{failed}, which tried the likeliest of {places} places in the compile (`explore` tries all)"
                ),
            });
        }
        Some(match self.outcome.failures {
            0 => format!(
                "no failure in {runs}, which could have missed a rate below {high} (95% confidence)"
            ),
            failures => format!(
                "{failures} of {runs} failed, so the rate is {low} to {high} (95% confidence)"
            ),
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn fishers_test_matches_its_closed_forms() {
        use crate::model::Record;
        let of = |failures, runs| {
            let mut record = Record::new("", "", None);
            (record.outcome.failures, record.outcome.runs) = (failures, runs);
            record
        };
        for (worse, better, expected) in [
            (of(3, 4), of(1, 4), 17.0 / 70.0),
            (of(3, 3), of(0, 3), 1.0 / 20.0),
            (of(0, 5), of(2, 5), 1.0),
        ] {
            assert!((super::chance_of_luck(&worse, &better) - expected).abs() < 1e-9);
        }
    }

    #[test]
    fn bounds_match_closed_forms_and_tables() {
        for (failures, runs, expected) in [
            (0, 20, [0.0, 1.0 - 0.05f64.powf(1.0 / 20.0)]),
            (20, 20, [0.025f64.powf(1.0 / 20.0), 1.0]),
            (5, 10, [0.1871, 0.8129]),
            (0, 1_000_000, [0.0, 3e-6]),
        ] {
            let [low, high] = super::interval(failures, runs);
            assert!((low - expected[0]).abs() + (high - expected[1]).abs() < 1e-4, "{low} {high}");
        }
        assert_eq!([0.139, 0.0149, 0.003].map(super::percent), ["14%", "1.5%", "0.30%"]);
    }
}
