//! Which of several names a user meant: the exact one, or failing that one that differs only in case.

/// The indices of the names that equal `wanted`. If there are none and case does not matter, of those that do but for
/// case.
pub fn matches<'a>(wanted: &str, names: impl Iterator<Item = &'a str> + Clone, case_sensitive: bool) -> Vec<usize> {
    let those = |test: &dyn Fn(&str) -> bool| -> Vec<usize> {
        names.clone().enumerate().filter(|(_, name)| test(name)).map(|(index, _)| index).collect()
    };
    let exact = those(&|name| name == wanted);
    if !exact.is_empty() || case_sensitive {
        return exact;
    }
    let wanted = wanted.to_lowercase();
    those(&|name| name.to_lowercase() == wanted)
}

/// The index of the first name that equals `wanted`, or else of the only one that [`matches`] it.
pub fn position_of<'a>(
    wanted: &str,
    names: impl Iterator<Item = &'a str> + Clone,
    case_sensitive: bool,
) -> Option<usize> {
    names.clone().position(|name| name == wanted).or_else(|| match matches(wanted, names, case_sensitive)[..] {
        [only] => Some(only),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exact_name_wins_and_a_doubtful_one_is_not_guessed() {
        let names = ["id", "ID", "Größe"].into_iter();
        assert_eq!(position_of("ID", names.clone(), false), Some(1));
        assert_eq!(position_of("GRÖßE", names.clone(), false), Some(2));
        assert_eq!(position_of("größe", names.clone(), true), None);
        assert_eq!(position_of("Id", names.clone(), false), None);
        assert_eq!(matches("Id", names, false), [0, 1]);
    }
}
