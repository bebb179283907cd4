//! Models and states of every format version open, and damaged ones don't.

use std::path::{Path, PathBuf};

use eigenstream::{Dataset, Groups, Model, NumberType, Output, Pca, State};
use serde_json::json;

use crate::support::{Folder, assert_close, assert_fails, assert_fits, dense, rows};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../tests/fixtures/{name}.safetensors"))
}

fn solved(state: &str) -> eigenstream::Result<Model> {
    Pca::new().fit(&Dataset::open(fixture(state))?)
}

/// The scores that a stored model gives the one row of a text file.
fn scores(model: &str, name: &str, text: &str) -> Vec<f64> {
    let folder = Folder::new();
    folder.save(name, text);
    let data = Dataset::open(folder.path(name)).unwrap();
    Model::load(fixture(model)).unwrap().transform(&data, &Output::to(folder.path("y.csv"))).unwrap();
    let written = std::fs::read_to_string(folder.path("y.csv")).unwrap();
    let (names, cells) = written.trim().split_once('\n').unwrap();
    let columns = names.split(',').zip(cells.split(','));
    columns.filter(|(name, _)| name.starts_with("pc")).map(|(_, cell)| cell.parse().unwrap()).collect()
}

#[test]
fn version_1() {
    assert_close(
        Model::load(fixture("model-v1")).unwrap().explained_variance(),
        &[12.0, 4.0 / 3.0],
        1e-9,
        0.0,
    );
    assert_close(solved("state-v1").unwrap().explained_variance(), &[9.0, 1.0], 1e-9, 0.0);
    assert_close(&scores("model-v1", "x.csv", "x,y\n2,0\n"), &[2_f64.sqrt(); 2], 1e-9, 0.0);
}

/// The rows of version 1, with both features at weight 4 and a random rotation. An index may keep its id.
#[test]
fn a_rotated_model() {
    let model = Model::load(fixture("model-v3-rotated")).unwrap();
    assert_close(model.explained_variance(), &[48.0, 16.0 / 3.0], 1e-9, 0.0);
    let turned = scores("model-v3-rotated", "x.csv", "x,y\n3,3\n");
    assert!((turned[0].hypot(turned[1]) - 72_f64.sqrt()).abs() < 1e-9 && turned[1].abs() > 0.01);
    assert_eq!(model.id(), "b44ba18dbd01c67b3bd5f2999f8261bd");
}

/// Group a is the rows of version 1, and group b is (0, 5) and (2, 5).
#[test]
fn the_models_of_groups() {
    let groups = Groups::from_bytes(&std::fs::read(fixture("groups-v3")).unwrap()).unwrap();
    let variances = Vec::from_iter(groups.iter().map(|(_, model)| model.explained_variance()[0]));
    assert_close(&variances, &[12.0, 2.0], 1e-9, 0.0);
}

/// Group a is the counts (1, 1), (1, 3) and (6, 0), whose median total is 4. Group b is ten times as much.
#[test]
fn version_4_has_groups_with_steps_of_their_own() {
    let groups = Groups::from_bytes(&std::fs::read(fixture("groups-v4")).unwrap()).unwrap();
    let folder = Folder::new();
    folder.save("x.csv", "g,x,y\na,1,0\nb,1,0\n");
    let data = Dataset::open(folder.path("x.csv")).unwrap();
    groups.transform(&data, &Output::to(folder.path("y.csv"))).unwrap();
    let written = std::fs::read_to_string(folder.path("y.csv")).unwrap();
    let scores = Vec::from_iter(written.lines().skip(1).map(|line| line[2..].parse::<f64>().unwrap()));
    let score_in_a = (4.0 - 7.0 / 3.0) * 2_f64.sqrt();
    assert_close(&scores, &[score_in_a, 10.0 * score_in_a], 1e-9, 0.0);
}

/// Both files are of the rows (3, 0), (0, 5), (-2, 0) as libsvm text, at unit length.
#[test]
fn version_2() {
    assert_close(solved("state-v2").unwrap().explained_variance(), &[1.0, 1.0 / 3.0], 1e-9, 0.0);
    assert_close(
        &scores("model-v2", "x.svm", "0 1:7\n"),
        &[3.0, -1.0].map(|score| score / 10_f64.sqrt()),
        1e-9,
        0.0,
    );
}

/// Both files are of the rows (3, -9, 0), (-9, -9, 5), (-1, -9, 1), with the marker -9 and gaps filled.
#[test]
fn version_3() {
    assert_fits(solved("state-v3"), &vec![vec![3.0, 0.0], vec![1.0, 5.0], vec![-1.0, 1.0]]);
    assert_close(&scores("model-v3", "x.csv", "x,y,z\n-9,7,2\n"), &[0.0; 2], 0.0, 1e-15);
}

/// The file is of the rows (1e7, 1e7), (-1e7, -1e7), (0.5, -0.5), (-0.5, 0.5), whose sums lose the second variance.
#[test]
fn version_3_with_a_factor() {
    assert_close(
        solved("state-v3-factor").unwrap().explained_variance(),
        &[4e14 / 3.0, 1.0 / 3.0],
        1e-8,
        0.0,
    );
}

/// The file is of the counts (1, 1, 2), (0, 4, 4) and (6, 0, 2), as shares of 8. The first feature is chosen, and held to
/// within 2 of its mean.
#[test]
fn a_choice_with_clipping() {
    assert_close(&scores("model-v3-chosen", "x.csv", "x,y,z\n9,0,0\n"), &[2.0 + 2.0 / 9.0], 1e-9, 0.0);
}

/// The file is of four people with 0, 1, 1 and 2 copies of allele A of one variant.
#[test]
fn the_alleles_of_variants() {
    let folder = Folder::new();
    folder.save("x.bed", b"l\x1b\x01\x03");
    folder.save("x.bim", "1 rs1 0 1 G A\n");
    folder.save("x.fam", "f p 0 0 1 -9\n");
    let model = Model::load(fixture("model-v3-variants")).unwrap();
    let data = Dataset::open(folder.path("x.bed")).unwrap();
    model.transform(&data, &Output::to(folder.path("y.csv"))).unwrap();
    assert!(std::fs::read_to_string(folder.path("y.csv")).unwrap().contains("f,p,1.41421"));
}

#[test]
fn every_flipped_or_missing_byte_is_noticed() {
    let model = Pca::new().fit(&dense(&rows(20, 2), NumberType::F64)).unwrap().to_bytes().unwrap();
    let state = std::fs::read(fixture("state-v3")).unwrap();
    let opens = |bytes: &[u8]| Model::from_bytes(bytes).is_ok() || State::from_bytes(bytes).is_ok();
    for whole in [model, state] {
        assert!(opens(&whole));
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            assert!(!opens(&flipped) && !opens(&whole[..at]), "byte {at}");
        }
    }
}

#[test]
fn a_state_keeps_its_row_steps() {
    let folder = Folder::new();
    folder.save("x.csv", "a,b\n1,3\n2,2\n");
    folder.save("y.csv", "a,b\n0,8\n");
    folder.accumulate(&["x.csv"], json!({"row_total": 8, "log1p": true}), "state").unwrap();
    let expected = [[3.0, 7.0], [5.0, 5.0], [1.0, 9.0]].map(|row| row.map(f64::ln).to_vec()).to_vec();
    assert_fits(folder.fit(&["state", "y.csv"], json!({})), &expected);
    assert_fails(folder.fit(&["state"], json!({"row_total": 9})), &["<row_total>"]);
}

#[test]
fn a_state_keeps_its_list_of_features() {
    let folder = Folder::new();
    folder.save("x.csv", "a,b,c\n1,3,4\n2,2,0\n");
    folder.save("y.csv", "c,b,a\n2,0,14\n");
    folder.accumulate(&["x.csv"], json!({"row_total": 8, "features": ["a", "b"]}), "state").unwrap();
    assert_fits(
        folder.fit(&["state", "y.csv"], json!({})),
        &vec![vec![1.0, 3.0], vec![4.0, 4.0], vec![7.0, 0.0]],
    );
    assert_fails(folder.accumulate(&["x.csv"], json!({"top_variable": 2}), "other"), &["<top_variable>"]);
}
