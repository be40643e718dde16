//! Text in columns.

/// Left-aligns the cells. Names come from the model, so characters that do not print are escaped.
pub fn columns<const N: usize>(indent: &str, rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<[String; N]> = rows.into_iter().map(|row| row.map(|cell| printable(&cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let padded =
            row.iter().zip(widths).map(|(cell, width)| cell.clone() + &" ".repeat(width + 2 - cell.chars().count()));
        format!("{indent}{}\n", padded.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

pub fn printable(text: &str) -> String {
    let is_plain = |letter: char| matches!(letter, '"' | '\'' | '\\');
    text.chars()
        .map(|letter| if is_plain(letter) { letter.into() } else { letter.escape_debug().to_string() })
        .collect()
}
