//! Vectors in one cell, as JSON, NumPy and PostgreSQL print them: `[0.1, 0.2]`, `[0.1 0.2]` and `{0.1,0.2}`.

/// What NumPy prints in place of the middle of a long array.
const ELLIPSIS: &[u8] = b"...";

/// The items between the brackets, or nothing if there are no brackets.
fn items(text: &[u8]) -> Option<impl Iterator<Item = &[u8]>> {
    let ([b'[', inner @ .., b']'] | [b'{', inner @ .., b'}']) = text else { return None };
    Some(inner.split(|&byte| byte == b',' || byte.is_ascii_whitespace()).filter(|item| !item.is_empty()))
}

fn value(item: &[u8]) -> Option<f64> {
    // Since NumPy 2, a list of its numbers prints as [np.float32(0.1), ...].
    let item = match item.strip_prefix(b"np.").and_then(|call| call.strip_suffix(b")")) {
        Some(call) => call.split(|&byte| byte == b'(').nth(1)?,
        None => item,
    };
    let is_null = [&b"null"[..], b"none"].iter().any(|null| null.eq_ignore_ascii_case(item));
    fast_float2::parse(item).ok().or(is_null.then_some(f64::NAN))
}

/// The number of items, if `text` is a vector. One that NumPy shortened counts too, so that it becomes
/// an error and is not passed over as text.
pub(crate) fn length(text: &[u8]) -> Option<usize> {
    items(text)?.try_fold(0, |count, item| (item == ELLIPSIS || value(item).is_some()).then_some(count + 1))
}

/// Reads a vector of exactly as many values as `to` holds, or says what is wrong with it.
pub(super) fn read(text: &[u8], to: &mut [f64]) -> Result<(), String> {
    let mut count = 0;
    for item in items(text).ok_or("is not a vector in brackets; correct it, or use [[exclude]]")? {
        let number = value(item).ok_or(if item == ELLIPSIS {
            "was shortened with '...' when it was printed; save the vectors whole, as lists or in Parquet"
        } else {
            "has an item that is not a number"
        })?;
        if let Some(place) = to.get_mut(count) {
            *place = number;
        }
        count += 1;
    }
    if count == to.len() {
        return Ok(());
    }
    Err(format!(
        "has {count} values, where {} are expected; if this column is no feature, use [[exclude]]",
        to.len()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vectors_are_read_as_their_writers_print_them() {
        for text in ["[0.5, -2]", "[ 0.5\n -2. ]", "{0.5,-2}", "[np.float32(0.5), np.float64(-2.0)]"] {
            let mut values = [0.0; 2];
            assert_eq!((read(text.as_bytes(), &mut values), values), (Ok(()), [0.5, -2.0]), "{text}");
        }
        assert!(read(b"[1 ... 2]", &mut [0.0; 3]).unwrap_err().contains("shortened"));
        assert!(read(b"[1, 2, 3]", &mut [0.0; 2]).unwrap_err().contains("3 values"));
        assert_eq!((length(b"[kg]"), length(b"['a', 'b']")), (None, None));
    }
}
