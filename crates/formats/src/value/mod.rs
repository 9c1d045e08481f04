//! Single values, and the exact conversions between them that every format shares.

mod logical;
pub(crate) mod number;
pub(crate) mod time;

use std::borrow::Cow;
use std::fmt::Display;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
pub(crate) use logical::{Logical, base64_bytes};
pub(crate) use time::Unit;

use crate::fault::{Fault, excerpt};

/// A value that is neither null nor nested.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scalar<'a> {
    Boolean(bool),
    Integer(i64),
    Float(f32),
    Double(f64),
    /// Unscaled digits and their scale.
    Decimal(i128, i32),
    /// A number as JSON spells it.
    Number(&'a [u8]),
    /// Valid UTF-8.
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    /// Days since 1970.
    Date(i32),
    /// Microseconds since midnight.
    Time(i64),
    Timestamp {
        micros: i64,
        zoned: bool,
    },
}

/// Why a value does not convert.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Misfit {
    Type,
    Range,
    Digits,
    TimeOfDay,
    NoUnit,
    Utf8,
    Base64,
    TextOrBase64,
}

pub(crate) type Fit<T> = Result<T, Misfit>;

impl Misfit {
    #[cold]
    pub fn explain(self, value: Scalar<'_>, target: impl Display) -> Fault {
        let value = value.shown();
        Fault::new(match self {
            Self::Type => format!("{value} is not a valid {target}"),
            Self::Range => format!("{value} is out of range for {target}"),
            Self::Digits => format!("{value} would lose digits as {target}"),
            Self::TimeOfDay => format!("{value} would lose its time of day as {target}; declare a timestamp"),
            Self::NoUnit => format!("{value} has no unit as {target}; set `epoch_unit`"),
            Self::Utf8 => format!("{value} is not UTF-8 text; declare the column as bytes"),
            Self::Base64 => format!("{value} is not base64"),
            Self::TextOrBase64 => format!("{value} is both a number and base64; set `debezium_decimal_strings`"),
        })
    }
}

impl<'a> Scalar<'a> {
    pub fn boolean(self) -> Fit<bool> {
        match self {
            Self::Boolean(value) => Ok(value),
            Self::Text(text) if text.trim_ascii().eq_ignore_ascii_case(b"true") => Ok(true),
            Self::Text(text) if text.trim_ascii().eq_ignore_ascii_case(b"false") => Ok(false),
            _ => match self.scaled(0) {
                Ok(0) => Ok(false),
                Ok(1) => Ok(true),
                _ => Err(Misfit::Type),
            },
        }
    }

    pub fn integer<T: TryFrom<i128>>(self) -> Fit<T> {
        T::try_from(self.scaled(0)?).map_err(|_| Misfit::Range)
    }

    /// The unscaled digits of a decimal.
    pub fn decimal(self, precision: u32, scale: i32) -> Fit<i128> {
        let digits = self.scaled(scale)?;
        let fits = number::power(precision).is_none_or(|limit| digits.unsigned_abs() < limit.unsigned_abs());
        if fits { Ok(digits) } else { Err(Misfit::Range) }
    }

    fn scaled(self, scale: i32) -> Fit<i128> {
        let (digits, own_scale) = self.exact()?;
        number::rescale(digits, own_scale, scale)
    }

    /// Digits and scale. A float counts as the shortest decimal that reads back as it.
    pub fn exact(self) -> Fit<(i128, i32)> {
        match self {
            Self::Integer(value) => Ok((value.into(), 0)),
            Self::Decimal(digits, scale) => Ok((digits, scale)),
            Self::Number(text) | Self::Text(text) => number::parse_exact(text.trim_ascii()),
            Self::Double(value) if value.fract() == 0.0 && value.abs() < 1e19 => Ok((value as i128, 0)),
            Self::Float(_) | Self::Double(_) => number::parse_exact(&self.text()?),
            _ => Err(Misfit::Type),
        }
    }

    pub fn double(self) -> Fit<f64> {
        match self {
            Self::Double(value) => Ok(value),
            Self::Float(value) => Ok(value.into()),
            Self::Integer(value) => Ok(value as f64),
            _ => self.nearest_float(),
        }
    }

    pub fn float(self) -> Fit<f32> {
        match self {
            Self::Float(value) => Ok(value),
            _ => self.nearest_float(),
        }
    }

    fn nearest_float<T: lexical_core::FromLexical + Into<f64>>(self) -> Fit<T> {
        match self {
            Self::Number(text) | Self::Text(text) => number::parse_float(text.trim_ascii()),
            Self::Integer(_) | Self::Double(_) | Self::Decimal(..) => number::parse_float(&self.text()?),
            _ => Err(Misfit::Type),
        }
    }

    pub fn bytes(self) -> Fit<&'a [u8]> {
        match self {
            Self::Bytes(bytes) | Self::Text(bytes) => Ok(bytes),
            _ => Err(Misfit::Type),
        }
    }

    pub fn date(self) -> Fit<i32> {
        match self {
            Self::Date(days) => Ok(days),
            Self::Timestamp { micros, .. } => time::whole_days(micros),
            Self::Text(text) => time::parse_date(text.trim_ascii()),
            _ => time::date_from_number(self.integer()?),
        }
    }

    pub fn time(self, unit: Option<Unit>) -> Fit<i64> {
        match self {
            Self::Time(micros) => Ok(micros),
            Self::Text(text) if unit.is_none() || text.contains(&b':') => time::parse_time(text.trim_ascii()),
            _ => {
                let count = self.integer()?;
                time::time_of_day(count, unit.ok_or(Misfit::NoUnit)?)
            }
        }
    }

    /// Microseconds since 1970, in UTC if the value has an offset. `unit` is that of a bare number.
    pub fn timestamp(self, unit: Option<Unit>) -> Fit<i64> {
        match self {
            Self::Timestamp { micros, .. } => Ok(micros),
            Self::Date(days) => i64::from(days).checked_mul(time::MICROS_PER_DAY).ok_or(Misfit::Range),
            Self::Text(text) => time::parse_timestamp(text.trim_ascii(), unit),
            _ => time::timestamp_from_number(self.exact()?, unit),
        }
    }

    pub fn text(self) -> Fit<Cow<'a, [u8]>> {
        if let Self::Text(text) | Self::Number(text) = self {
            return Ok(text.into());
        }
        let mut text = Vec::new();
        self.write_text(b'T', &mut text)?;
        Ok(text.into())
    }

    /// `separator` goes between a timestamp's date and time.
    pub fn write_text(self, separator: u8, out: &mut Vec<u8>) -> Fit<()> {
        match self {
            Self::Boolean(value) => out.extend_from_slice(if value { b"true" } else { b"false" }),
            Self::Integer(value) => out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes()),
            Self::Float(value) => number::write_float(value, out),
            Self::Double(value) => number::write_float(value, out),
            Self::Decimal(digits, scale) => number::write_decimal(digits, scale, out)?,
            Self::Number(text) | Self::Text(text) => out.extend_from_slice(text),
            Self::Bytes(bytes) => {
                out.extend_from_slice(simdutf8::basic::from_utf8(bytes).map_err(|_| Misfit::Utf8)?.as_bytes());
            }
            Self::Date(days) => time::write_date(days.into(), out)?,
            Self::Time(micros) => time::write_time(micros, out)?,
            Self::Timestamp { micros, zoned } => {
                time::write_date(micros.div_euclid(time::MICROS_PER_DAY), out)?;
                out.push(separator);
                time::write_time(micros.rem_euclid(time::MICROS_PER_DAY), out)?;
                out.extend(zoned.then_some(b'Z'));
            }
        }
        Ok(())
    }

    /// Like [`Self::write_text`], but bytes are written as base64.
    pub fn write_printable(self, separator: u8, out: &mut Vec<u8>) -> Fit<()> {
        match self {
            Self::Bytes(bytes) => Scalar::Text(BASE64_STANDARD.encode(bytes).as_bytes()).write_text(separator, out),
            _ => self.write_text(separator, out),
        }
    }

    /// The value as an error shows it.
    pub fn shown(self) -> String {
        match self {
            Self::Text(text) => format!("\"{}\"", excerpt(text)),
            Self::Bytes(bytes) => {
                let escaped: Vec<u8> = bytes.escape_ascii().take(100).collect();
                format!("b\"{}\"", excerpt(&escaped))
            }
            _ => self.text().map_or_else(|_| format!("{self:?}"), |text| excerpt(&text)),
        }
    }
}
