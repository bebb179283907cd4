//! Every instruction set, type and layout against plain loops, at every awkward width.

use eigenstream_block::{Block, Layout, NumberType, SparseRows, Values};
use eigenstream_moments::{
    Accumulator, Arithmetic, Centre, ColumnStats, CompactRows, Fault, InstructionSet, Missing, Moments,
    Multiplicand, Multiplier, Products, Projection, Projector, Summary, WeightKind,
};

fn awkward_widths() -> impl Iterator<Item = usize> {
    (1..=70).chain(127..=129).chain(255..=257)
}

/// Small whole numbers, which every type holds exactly.
fn whole_numbers(count: usize, seed: u64) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| f64::from(random.u8(1..128))).collect()
}

fn encode(values: impl Iterator<Item = f64>, number_type: NumberType) -> Vec<u8> {
    let bits = |value: f64| match number_type {
        NumberType::F64 => value.to_bits(),
        NumberType::F32 => u64::from((value as f32).to_bits()),
        NumberType::Bf16 => u64::from((value as f32).to_bits() >> 16),
        NumberType::F16 => u64::from(((value as f32).to_bits() - (112 << 23)) >> 13),
        _ => value as u64,
    };
    // The leading byte puts the values off their alignment.
    std::iter::once(0)
        .chain(values.flat_map(|value| bits(value).to_le_bytes().into_iter().take(number_type.size())))
        .collect()
}

fn in_both_layouts(x: &[f64], width: usize, number_type: NumberType, mut check: impl FnMut(&Block<'_>)) {
    check(&Block::from_rows(Values::new(&encode(x.iter().copied(), number_type)[1..], number_type), width));
    let stored: Vec<_> =
        (0..width).map(|j| encode(x[j..].iter().step_by(width).copied(), number_type)).collect();
    let columns: Vec<_> = stored.iter().map(|bytes| Values::new(&bytes[1..], number_type)).collect();
    check(&Block::from_columns(&columns));
}

fn summarise(mut engine: Accumulator, block: &Block<'_>) -> Summary {
    let mut moments = Moments::new(block.width());
    engine.push(&mut moments, block).unwrap();
    moments.summarise(WeightKind::Importance)
}

/// The lower triangle by columns, from the textbook's two-pass formula.
fn textbook_covariance(x: &[f64], width: usize, weights: &[f64]) -> Vec<f64> {
    let total: f64 = weights.iter().sum();
    let divisor = total - weights.iter().map(|w| w * w).sum::<f64>() / total;
    let centred: Vec<Vec<f64>> = (0..width)
        .map(|j| {
            let column = || x[j..].iter().step_by(width).zip(weights);
            let present = || column().filter(|(value, _)| !value.is_nan());
            let mean =
                present().map(|(value, w)| value * w).sum::<f64>() / present().map(|(_, w)| w).sum::<f64>();
            column().map(|(value, w)| if value.is_nan() { 0.0 } else { (value - mean) * w.sqrt() }).collect()
        })
        .collect();
    let entry =
        |i: usize, j: usize| centred[i].iter().zip(&centred[j]).map(|(a, b)| a * b).sum::<f64>() / divisor;
    (0..width).flat_map(|j| (j..width).map(move |i| (i, j))).map(|(i, j)| entry(i, j)).collect()
}

#[track_caller]
fn assert_covariance(found: &Summary, expected: &[f64], tolerance: f64, case: &str) {
    let width = found.stats.mean.len();
    let places = (0..width).flat_map(|j| (j..width).map(move |i| (i, j)));
    for (((i, j), correlation), expected) in places.zip(&found.correlations).zip(expected) {
        let scale = found.stats.deviations[i] * found.stats.deviations[j];
        assert!((correlation * scale - expected).abs() <= tolerance * scale, "{case}: entry ({i}, {j})");
    }
}

#[test]
fn symmetric_products_are_exact_on_whole_numbers() {
    let routes = [
        (NumberType::F64, Arithmetic::Double),
        (NumberType::F32, Arithmetic::Single),
        (NumberType::U8, Arithmetic::Integer),
    ];
    for width in awkward_widths() {
        let rows = [2, 17, 255, 256, 257, 301][width % 6];
        let whole = whole_numbers(rows * width, width as u64);
        let expected = textbook_covariance(&whole, width, &vec![1.0; rows]);
        for (number_type, arithmetic) in routes {
            // Negative numbers keep the floats on their own kernels.
            let x = Vec::from_iter(
                whole.iter().map(|value| if number_type.is_float() { -value } else { *value }),
            );
            in_both_layouts(&x, width, number_type, |block| {
                let engine = |set| Accumulator::new(arithmetic, Missing::Error).with_instruction_set(set);
                let portable = summarise(engine(InstructionSet::PORTABLE), block);
                for set in InstructionSet::available() {
                    let found = summarise(engine(set), block);
                    let case = format!("{set:?} {arithmetic:?} {width}");
                    assert_covariance(
                        &found,
                        &expected,
                        if arithmetic == Arithmetic::Single { 1e-5 } else { 1e-13 },
                        &case,
                    );
                    if arithmetic == Arithmetic::Integer {
                        assert_eq!(found.correlations, portable.correlations, "{case}");
                    }
                }
            });
        }
    }
}

#[test]
fn bytes_in_any_type_are_multiplied_exactly_until_another_value_comes() {
    let (rows, width) = (1100, 67);
    let bytes = Vec::from_iter(whole_numbers(rows * width, 4).iter().map(|value| 2.0 * value + 1.0));
    let cases = [
        (NumberType::F32, Arithmetic::Single, None, 1e-13),
        (NumberType::F32, Arithmetic::Single, Some(0.25), 1e-5),
        (NumberType::F64, Arithmetic::Double, Some(3.0 + 1e-7), 1e-13),
        (NumberType::F64, Arithmetic::Double, Some(-1.0), 1e-13),
        (NumberType::F64, Arithmetic::Double, Some(f64::NAN), 1e-13),
        (NumberType::I64, Arithmetic::Double, Some(1e9), 1e-13),
    ];
    for (number_type, arithmetic, other, tolerance) in cases {
        for row in [0, 600, rows - 1] {
            let mut x = bytes.clone();
            x[row * width + 66] = other.unwrap_or(0.0);
            // A mean that steps moves every column's shift.
            for cells in x.chunks_mut(width).take(300) {
                cells[0] = 0.0;
            }
            let expected = textbook_covariance(&x, width, &vec![1.0; rows]);
            in_both_layouts(&x, width, number_type, |block| {
                for set in InstructionSet::available() {
                    let found = summarise(
                        Accumulator::new(arithmetic, Missing::Mean).with_instruction_set(set),
                        block,
                    );
                    assert_covariance(&found, &expected, tolerance, &format!("{set:?} {other:?} {row}"));
                }
            });
        }
    }
}

#[test]
fn products_of_16_bit_values_stay_within_their_jitter() {
    let mut random = fastrand::Rng::with_seed(9);
    for (rows, width) in [(301, 7), (700, 67), (1300, 1030)] {
        // Columns in very different units, one of them constant, and one value that takes up its small column's range.
        let unit = |j: usize| if j == 2 { 0.0 } else { 10_f64.powi(j as i32 % 17 - 8) };
        let mut x: Vec<f64> = (0..rows * width)
            .map(|cell| f64::from(((random.f64() + 1.0) * unit(cell % width)) as f32))
            .collect();
        x[100 * width + 3] = 1.0 / 256.0;
        let bytes = encode(x.iter().copied(), NumberType::F32);
        let shown = width.min(40);
        let first: Vec<f64> = x.chunks(width).flat_map(|row| &row[..shown]).copied().collect();
        let expected = textbook_covariance(&first, shown, &vec![1.0; rows]);
        for set in InstructionSet::available().filter(|&set| width < 1000 || set != InstructionSet::PORTABLE)
        {
            let mut moments = Moments::new(width);
            let mut engine = Accumulator::new(Arithmetic::Short, Missing::Error).with_instruction_set(set);
            engine
                .push(&mut moments, &Block::from_rows(Values::new(&bytes[1..], NumberType::F32), width))
                .unwrap();
            let found = moments.reordered(&Vec::from_iter(0..shown)).summarise(WeightKind::Importance);
            assert_covariance(&found, &expected, 5e-5, &format!("{set:?} {width}"));
            assert!((1e-6..2e-4).contains(&found.largest_error()));
        }
    }
}

#[test]
fn a_far_value_is_not_rounded_to_16_bits_and_the_errors_survive_storing() {
    let mut random = fastrand::Rng::with_seed(4);
    let (rows, width) = (9000, 40);
    let mut x = Vec::from_iter((0..rows * width).map(|_| f64::from(random.f32())));
    x[5000 * width + 3] = 100.0;
    let bytes = encode(x.iter().copied(), NumberType::F32);
    let expected = textbook_covariance(&x, width, &vec![1.0; rows]);
    let mut moments = Moments::new(width);
    Accumulator::new(Arithmetic::Short, Missing::Error)
        .push(&mut moments, &Block::from_rows(Values::new(&bytes[1..], NumberType::F32), width))
        .unwrap();
    let arrays = moments.to_arrays();
    let stored_without = |absent: &[&str]| {
        let array = |name: &str| {
            let found = arrays.iter().find(|(own, _)| *own == name && !absent.contains(own));
            found.map(|(_, values)| values.clone())
        };
        Moments::from_arrays(width, array).unwrap().summarise(WeightKind::Importance)
    };
    let found = moments.summarise(WeightKind::Importance);
    // Rounding moves a variance of so many rows by about 2.2e-6, and this is five times that.
    assert_covariance(&found, &expected, 1.1e-5, "a far value");
    assert!((1e-8..2e-7).contains(&found.jitter[3]), "{}", found.jitter[3]);
    assert_eq!(stored_without(&[]).jitter, found.jitter);
    // A state that does not say which rows were rounded has to allow for the far one.
    assert!(stored_without(&["short_drift", "short_peaks"]).jitter[3] > 1e-6);
}

#[test]
fn every_type_is_converted() {
    let (rows, width) = (290, 19);
    let x = whole_numbers(rows * width, 1);
    let expected = textbook_covariance(&x, width, &vec![1.0; rows]);
    for set in InstructionSet::available() {
        for number_type in NumberType::ALL {
            for (arithmetic, tolerance) in
                [(Arithmetic::Double, 1e-13), (Arithmetic::Single, 1e-5), (Arithmetic::Integer, 1e-13)]
            {
                in_both_layouts(&x, width, number_type, |block| {
                    let found = summarise(
                        Accumulator::new(arithmetic, Missing::Error).with_instruction_set(set),
                        block,
                    );
                    assert_covariance(
                        &found,
                        &expected,
                        tolerance,
                        &format!("{set:?} {number_type} {arithmetic:?}"),
                    );
                });
            }
        }
    }
}

#[test]
fn the_extremes_of_a_byte_stay_exact() {
    let mut random = fastrand::Rng::with_seed(2);
    let x: Vec<f64> =
        (0..5000 * 3).map(|i| if i < 4000 * 3 || random.u8(..) == 0 { 0.0 } else { 255.0 }).collect();
    let expected = textbook_covariance(&x, 3, &[1.0; 5000]);
    for set in InstructionSet::available() {
        in_both_layouts(&x, 3, NumberType::U8, |block| {
            let engine = Accumulator::new(Arithmetic::Integer, Missing::Error).with_instruction_set(set);
            assert_covariance(&summarise(engine, block), &expected, 1e-12, set.name());
        });
    }
}

#[test]
fn shared_products_have_the_same_bits() {
    let (rows, width) = (300, 1100);
    let x = whole_numbers(rows * width, 3);
    let block = Block::from_rows(Values::of(&x), width);
    let engine = |shared| {
        let mut engine = Accumulator::new(Arithmetic::Double, Missing::Error);
        engine.share_products(shared);
        engine
    };
    let alone = summarise(engine(false), &block);
    assert_eq!(summarise(engine(true), &block).correlations, alone.correlations);
    assert_covariance(&alone, &textbook_covariance(&x, width, &[1.0; 300]), 1e-13, "wide");
}

#[test]
fn projections_match_plain_loops() {
    for inputs in awkward_widths() {
        let (rows, outputs) = (1 + inputs * 7 % 61, 1 + inputs * 11 % 67);
        let x = whole_numbers(rows * inputs, 4);
        let matrix = whole_numbers(inputs * outputs, 5);
        let (centre, bias) = (whole_numbers(inputs, 6), whole_numbers(outputs, 7));
        let entry = |input: usize, output: usize| matrix[input * outputs + output];
        let score = |row: usize, output: usize| {
            bias[output]
                + (0..inputs).map(|j| (x[row * inputs + j] - centre[j]) * entry(j, output)).sum::<f64>()
        };
        for set in InstructionSet::available() {
            let projection = Projection::new(set, &centre, &bias, entry).with_single_precision();
            for number_type in [NumberType::F32, NumberType::F64] {
                in_both_layouts(&x, inputs, number_type, |block| {
                    let mut projector = Projector::default();
                    let found = projector.project(&projection, block).unwrap().values;
                    assert_eq!((found.number_type(), found.len()), (number_type, rows * outputs));
                    assert!(
                        (0..found.len()).all(|i| found.get(i) == score(i / outputs, i % outputs)),
                        "{set:?} {inputs}"
                    );
                });
            }
        }
    }
}

#[test]
fn the_first_bad_cell_is_named() {
    for set in InstructionSet::available() {
        for (bad, fault) in [(f64::NAN, Fault::Missing), (f64::NEG_INFINITY, Fault::Infinite)] {
            let mut x = whole_numbers(600 * 21, 8);
            (x[400 * 21 + 20], x[401 * 21]) = (bad, bad);
            in_both_layouts(&x, 21, NumberType::F32, |block| {
                let mut engine =
                    Accumulator::new(Arithmetic::Single, Missing::Error).with_instruction_set(set);
                let found = engine.push(&mut Moments::new(21), block).unwrap_err();
                assert_eq!((found.row, found.column, found.fault), (400, Some(20), fault));
            });
        }
    }
}

#[test]
fn gaps_and_weights_survive_any_split() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (rows, width) = (random.usize(40..900), random.usize(1..20));
        let weights: Vec<f64> = (0..rows).map(|_| f64::from(random.u8(0..5)) * 0.3).collect();
        let x: Vec<f64> = (0..rows * width)
            .map(|i| {
                // One column starts with a long gap, and the means drift.
                let absent = random.f64() < 0.04 || (i % width == 0 && i / width < rows / 3);
                if absent { f64::NAN } else { 1e3 + random.f64() + (i / width) as f64 * 0.01 }
            })
            .collect();
        let complete = |row: usize| !x[row * width..][..width].iter().any(|value| value.is_nan());
        for missing in [Missing::Mean, Missing::Drop] {
            let used: Vec<f64> = (0..rows)
                .map(|row| if missing == Missing::Mean || complete(row) { weights[row] } else { 0.0 })
                .collect();
            let mut engine = Accumulator::new(Arithmetic::Double, missing);
            let mut parts = Vec::new();
            let mut start = 0;
            while start < rows {
                let end = rows.min(start + random.usize(0..300));
                let mut part = Moments::new(width);
                let block = Block::from_rows(Values::of(&x[start * width..end * width]), width);
                engine.push(&mut part, &block.with_weights(Some(Values::of(&weights[start..end])))).unwrap();
                parts.push(part);
                start = end;
            }
            random.shuffle(&mut parts);
            let mut total = Moments::new(width);
            for part in parts {
                total.merge(part).unwrap();
            }
            assert_eq!(total.rows() + total.rows_dropped(), rows as u64);
            assert_eq!(
                total.missing().iter().sum::<u64>(),
                x.iter().filter(|value| value.is_nan()).count() as u64
            );
            let expected = textbook_covariance(&x, width, &used);
            assert_covariance(
                &total.summarise(WeightKind::Importance),
                &expected,
                1e-11,
                &format!("{seed} {missing:?}"),
            );
        }
    }
}

/// Mostly zeros, but for a column that is full and far from 0.
fn sparse_numbers(rows: usize, width: usize) -> (Vec<f64>, SparseRows) {
    let mut x = whole_numbers(rows * width, width as u64);
    for (index, value) in x.iter_mut().enumerate() {
        *value = if index % width == 0 {
            100.0 + *value % 3.0
        } else if *value < 9.0 {
            *value
        } else {
            0.0
        }
    }
    let mut sparse = SparseRows::default();
    for row in 0..rows {
        sparse.push_row_of(&Block::from_rows(Values::of(&x), width), row);
    }
    (x, sparse)
}

#[test]
fn sparse_rows_sum_and_project_as_dense_ones() {
    for (set, width) in
        InstructionSet::available().flat_map(|set| [1, 9, 130, 2100].map(|width| (set, width)))
    {
        let (x, sparse) = sparse_numbers(if width > 999 { 12 } else { 300 }, width);
        let block = sparse.block(width, NumberType::F64);
        let dense = Block::from_rows(Values::of(&x), width);
        let found =
            summarise(Accumulator::new(Arithmetic::Double, Missing::Error).with_instruction_set(set), &block);
        assert_covariance(
            &found,
            &textbook_covariance(&x, width, &vec![1.0; block.rows()]),
            1e-13,
            set.name(),
        );
        let entry = |input: usize, output: usize| ((3 * input + output) % 7) as f64 - 3.0;
        let projection = Projection::new(set, &x[..width], &[0.5; 37], entry);
        for block in [block, dense] {
            let mut projector = Projector::default();
            let values = projector.project(&projection, &block).unwrap().values;
            for (row, output) in (0..block.rows()).flat_map(|row| (0..37).map(move |output| (row, output))) {
                let expected: f64 = (0..width).map(|j| (x[row * width + j] - x[j]) * entry(j, output)).sum();
                assert_eq!(values.get(row * 37 + output), expected + 0.5, "{} at width {width}", set.name());
            }
        }
    }
}

#[test]
fn no_products_with_a_scatter_that_is_never_formed() {
    let entry = |column: usize, vector: usize| ((5 * column + 3 * vector) % 11) as f64 - 5.0;
    for (rows, width, count) in [(3, 5, 1), (40, 288, 16), (264, 70, 33), (301, 1700, 80)] {
        let (x, sparse) = sparse_numbers(rows, width);
        let stats = ColumnStats::of_first_rows(&Block::from_rows(Values::of(&x), width));
        let mean: Vec<f64> =
            (0..width).map(|j| x[j..].iter().step_by(width).sum::<f64>() / rows as f64).collect();
        let mut expected = vec![0.0; width * count];
        for row in x.chunks(width) {
            let centred: Vec<f64> = row.iter().zip(&mean).map(|(value, mean)| value - mean).collect();
            let scores: Vec<f64> =
                (0..count).map(|vector| (0..width).map(|j| centred[j] * entry(j, vector)).sum()).collect();
            for (index, sum) in expected.iter_mut().enumerate() {
                *sum += centred[index / count] * scores[index % count];
            }
        }
        let largest = expected.iter().fold(0.0, |largest, sum| sum.abs().max(largest));
        for (set, single) in InstructionSet::available().flat_map(|set| [(set, false), (set, true)]) {
            let check_by = |centre: Centre, push: &dyn Fn(&Multiplicand, &mut Products)| {
                let by = Multiplicand::new(set, centre, Missing::Error, WeightKind::Counts, count, entry);
                let mut products = by.no_products(false);
                push(&by, &mut products);
                let found = by.finish(&mut products, &mean, &vec![1.0; width]);
                let error = (0..width * count)
                    .map(|index| (found(index / count, index % count) - expected[index]).abs())
                    .fold(0.0, f64::max);
                assert!(
                    error <= largest * if single { 2e-5 } else { 1e-13 },
                    "{} {rows} x {width}: {:e}",
                    set.name(),
                    error / largest
                );
            };
            let check = |block: &Block<'_>, centre: Centre| {
                check_by(centre, &|by, products| Multiplier::default().push(by, products, block).unwrap())
            };
            let centre = Centre::new(&stats, false, single);
            let number_type = if single { NumberType::F32 } else { NumberType::F64 };
            in_both_layouts(&x, width, number_type, |block| check(block, centre.clone()));
            let narrow: Vec<f32> = x.iter().map(|&value| value as f32).collect();
            check(
                &Block::from_rows(if single { Values::of(&narrow) } else { Values::of(&x) }, width),
                centre.in_place(&stats),
            );
            let block = sparse.block(width, NumberType::F64);
            let mut words = Vec::new();
            check(&block, Centre::new(&stats, true, single));
            let Layout::Sparse(cells) = block.layout() else { unreachable!() };
            CompactRows::encode(cells, width, &mut words);
            check_by(Centre::new(&stats, true, single), &|by, products| {
                Multiplier::default().push_compact(by, products, CompactRows::new(&words), None)
            });
        }
    }
}
