use std::fmt::Debug;
use std::net::IpAddr;

use serde::Deserialize;

use super::*;
use crate::Timestamp;

fn bytes_of(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode(value, &mut bytes).unwrap();
    bytes
}

fn key_of(key: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_key(key, &mut bytes).unwrap();
    bytes
}

/// Compares by `Debug`, under which NaN equals itself.
fn assert_round_trip<T: Serialize + DeserializeOwned + Debug>(value: T) {
    assert_eq!(format!("{:?}", decode::<T>(&bytes_of(&value)).unwrap()), format!("{value:?}"));
}

fn problem<New: Serialize + DeserializeOwned + Debug>(old: impl Serialize) -> String {
    let error = decode::<New>(&bytes_of(&old)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::IncompatibleState);
    error.to_string()
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Shape {
    Dot,
    Circle(i32),
    Line(u8, String),
    Group { parts: Vec<Shape>, at: Option<Timestamp> },
}

fn random_shape(random: &mut fastrand::Rng, depth: u32) -> Shape {
    match random.u32(..if depth == 0 { 3 } else { 5 }) {
        0 => Shape::Dot,
        1 => Shape::Circle(random.i32(..) >> random.u32(..32)),
        2 => Shape::Line(
            random.u8(..2),
            (0..random.u8(..4)).flat_map(|_| random.choice(['\0', 'a', 'é'])).collect(),
        ),
        _ => Shape::Group {
            parts: (0..random.u8(..3)).map(|_| random_shape(random, depth - 1)).collect(),
            at: random.bool().then(|| Timestamp::from_millis(random.i64(..))),
        },
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Number(u64),
    Address { address: IpAddr, at: Timestamp },
    User { user: u8 },
    Team { team: u8 },
    Shape(Shape),
    Text(String),
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Sparse {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    first: Option<u8>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    second: Option<u8>,
    #[serde(skip_deserializing)]
    derived: Vec<u8>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Tagged {
    Flat {
        #[serde(flatten)]
        rest: BTreeMap<String, f64>,
    },
}

#[test]
fn awkward_types_round_trip() {
    assert_round_trip((f64::NAN, f32::NEG_INFINITY, -0.0, i128::MIN, i128::MAX, u128::MAX, i64::MIN, 'é'));
    assert_round_trip(vec![None, Some(None), Some(Some(()))]);
    assert_round_trip(BTreeMap::from([((1, Shape::Dot), "a".to_owned())]));
    assert_round_trip(Sparse { second: Some(2), ..Sparse::default() });
    assert_round_trip(Tagged::Flat { rest: BTreeMap::from([("x".into(), f64::NAN)]) });
    assert_round_trip(vec![
        Untagged::Number(1),
        Untagged::Address { address: [127, 0, 0, 1].into(), at: Timestamp::MAX },
        Untagged::Team { team: 1 },
        Untagged::Shape(Shape::Group { parts: vec![Shape::Dot, Shape::Line(1, "a".into())], at: None }),
        Untagged::Text("b".into()),
    ]);
}

#[test]
fn a_changed_type_is_an_error() {
    #[derive(Debug, Serialize, Deserialize)]
    struct Renamed {
        parts: Option<u8>,
    }
    #[derive(Debug, Serialize, Deserialize)]
    enum Emptied {
        Circle,
    }
    assert!(problem::<Renamed>(Sparse { first: Some(1), ..Sparse::default() }).contains("field `first`"));
    assert!(problem::<Renamed>((1,)).contains("struct Renamed"));
    assert!(problem::<Emptied>(Shape::Circle(1)).contains("`Circle`"));
    assert!(problem::<Emptied>(Shape::Dot).contains("`Dot`"));
    assert!(problem::<(u8,)>((1, 2)).contains("more elements"));
    assert!(problem::<u8>(256).contains("256"));
    assert!(problem::<f64>(i64::MAX).contains("f64"));
    assert!(problem::<f32>(0.1f64).contains("f32"));
}

#[test]
fn a_removed_field_is_an_error_even_if_another_has_its_name() {
    #[derive(Debug, Serialize, Deserialize)]
    struct With<T> {
        id: u8,
        inner: T,
    }
    #[derive(Debug, Serialize, Deserialize)]
    struct Without<T> {
        inner: T,
    }
    let leaf = || With { id: 1, inner: () };
    let nested = || With { id: 2, inner: vec![Some(leaf())] };
    assert!(problem::<Without<Vec<Option<With<()>>>>>(nested()).contains("field `id`"));
    assert!(problem::<With<Vec<Option<Without<()>>>>>(nested()).contains("field `inner.id`"));
    assert!(problem::<(With<()>, Without<()>)>((leaf(), leaf())).contains("field `id`"));
    assert!(problem::<Without<u8>>(BTreeMap::from([("inner", 1), ("more", 2)])).contains("field `more`"));

    let never_read = || Sparse { derived: vec![1], ..Sparse::default() };
    let stored = bytes_of(&BTreeMap::from([(1, Ok(never_read())), (2, Err(Shape::Dot))]));
    assert_eq!(decode::<BTreeMap<u8, Result<Sparse, Shape>>>(&stored).unwrap().len(), 2);
}

#[test]
fn a_type_may_grow_without_loss() {
    assert_eq!(decode::<(i64, Option<f64>)>(&bytes_of(&(7u8, 0.5f32))).unwrap(), (7, Some(0.5)));
}

#[test]
fn random_values_round_trip_and_no_part_of_one_is_accepted() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..300 {
        let shape = random_shape(&mut random, 3);
        let bytes = bytes_of(&shape);
        assert_eq!(decode::<Shape>(&bytes).unwrap(), shape);
        assert!(decode::<Shape>(&bytes[..random.usize(..bytes.len())]).is_err());
    }
}

#[test]
fn nesting_has_a_limit() {
    let deep = (0..MAX_DEPTH).fold(Shape::Dot, |inner, _| Shape::Group { parts: vec![inner], at: None });
    assert!(encode(&deep, &mut Vec::new()).unwrap_err().to_string().contains("limit"));
}

#[test]
fn key_bytes_sort_as_the_keys_do() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..5000 {
        let (a, b) = (random_shape(&mut random, 2), random_shape(&mut random, 2));
        assert_eq!(key_of(&a).cmp(&key_of(&b)), a.cmp(&b), "{a:?} and {b:?}");
    }
    assert!([f64::NEG_INFINITY, -1.5, 0.0, 2.0].map(|key| key_of(&key)).is_sorted());
}

#[test]
fn keys_that_differ_only_in_names_stay_apart() {
    assert_ne!(key_of(&Untagged::User { user: 1 }), key_of(&Untagged::Team { team: 1 }));
    let first = Sparse { first: Some(1), ..Sparse::default() };
    assert_ne!(key_of(&first), key_of(&Sparse { second: Some(1), ..Sparse::default() }));
}

#[test]
fn the_stored_forms_do_not_change() {
    let value = (-2i8, Shape::Line(1, "a".into()));
    assert_eq!(bytes_of(&value), b"\x01\x0c\x07\x01\x0e\x0f\x04Line\x0c\x06\x01\x0a\x01a\0\0");
    let key = b"\x0d\x06\x7f\xff\xff\xff\xff\xff\xff\xfe\x0c\0\0\0\x02\x05\0\0\0\0\0\0\0\x01\x0aa\0\0\0\0";
    assert_eq!(key_of(&value), key);
}
