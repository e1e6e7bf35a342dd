//! Lengths of time as a user writes them, in a config or after a flag.

use std::time::Duration;

pub enum Fault {
    NotADuration,
    /// With the cause and the cure.
    Ambiguous(String),
}

impl Fault {
    /// `otherwise` is the message for what is not a duration at all.
    pub fn message(self, otherwise: impl Into<String>) -> String {
        match self {
            Self::NotADuration => otherwise.into(),
            Self::Ambiguous(message) => message,
        }
    }
}

/// Units may be in either case, except `M`: systemd takes that for months, and others for minutes.
pub fn parse(text: &str) -> Result<Duration, Fault> {
    let parsed =
        humantime::parse_duration(text.to_lowercase().trim()).map_err(|_| Fault::NotADuration)?;
    let units = text.split(|c: char| !c.is_alphabetic()).filter(|unit| !unit.is_empty());
    // After hours, as in `1H30M`, it can only be minutes.
    if units.take_while(|unit| !unit.starts_with(['h', 'H'])).any(|unit| unit == "M") {
        let cure = "write m for minutes, or give days, such as 30d";
        return Err(Fault::Ambiguous(format!("{text:?} could be minutes or months: {cure}")));
    }
    Ok(parsed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_changes_nothing_and_a_lone_capital_m_is_refused() {
        let seconds = |text| parse(text).map(|it| it.as_secs_f64()).map_err(|it| it.message("bad"));
        for (text, expected) in [
            ("90S", 90.0),
            ("1H", 3600.0),
            ("15m", 900.0),
            (" 15 Min ", 900.0),
            ("500MS", 0.5),
            ("1H30M", 5400.0),
            ("2D", 172_800.0),
        ] {
            assert_eq!(seconds(text), Ok(expected), "{text}");
        }
        for text in ["15M", "15 M", "1.5M", "1M 2h", "1y6M"] {
            assert!(seconds(text).unwrap_err().contains("minutes or months"), "{text}");
        }
        for text in ["", "M", "15", "15x", "-1s"] {
            assert_eq!(seconds(text), Err("bad".to_owned()), "{text}");
        }
    }
}
