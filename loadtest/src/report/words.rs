//! How figures and their names are written, in tables and in plots alike.

use super::summary::{Figure, Label};

/// Three significant digits, as in 0.123, 12.3, 312k or 1.2M.
pub fn number(value: f64) -> String {
    let rounded: f64 = format!("{value:.2e}").parse().unwrap_or(value);
    match rounded.abs() {
        1e6.. => format!("{}M", rounded / 1e6),
        1e4.. => format!("{}k", rounded / 1e3),
        _ => format!("{}", rounded + 0.0),
    }
}

/// From the least to the most, if there was more than one run.
pub fn spread(figure: &Figure) -> Option<String> {
    (figure.values.len() > 1).then(|| format!("({} to {})", number(figure.min), number(figure.max)))
}

pub fn name(label: &Label) -> String {
    label.name.replace('_', " ").replace("cpu", "CPU")
}

pub fn heading(label: &Label) -> String {
    if label.unit.is_empty() { name(label) } else { format!("{}, {}", name(label), label.unit) }
}

#[cfg(test)]
mod tests {
    use super::number;

    #[test]
    fn a_number_keeps_three_digits_at_any_size() {
        let written = [0.0, 0.012_345, 0.9, 12.34, 1_234.0, 9_999.0, 312_499.0, 999_999.0, 1.25e6];
        let expected = ["0", "0.0123", "0.9", "12.3", "1230", "10k", "312k", "1M", "1.25M"];
        assert_eq!(written.map(number), expected);
    }
}
