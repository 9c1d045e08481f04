//! Dates, times and timestamps to and from text and epoch numbers. Nothing here reads the machine's time zone.

use std::ops::RangeInclusive;

use chrono::{Datelike, NaiveDate};
use serde::Deserialize;

use super::{Fit, Misfit, number};

const MICROS_PER_SECOND: i64 = 1_000_000;
pub(crate) const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;
/// The days from 1970 that fall in the years 0 to 9999. A bare number outside them has another unit.
const PLAUSIBLE_DAYS: RangeInclusive<i64> = -719_528..=2_932_896;

/// What a number counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Unit {
    Seconds = 0,
    Milliseconds = 3,
    Microseconds = 6,
    Nanoseconds = 9,
}

impl std::fmt::Display for Unit {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Unit {
    /// Nanoseconds are rounded down.
    #[inline]
    pub fn to_micros(self, count: i64) -> Fit<i64> {
        match self {
            Self::Seconds => count.checked_mul(MICROS_PER_SECOND).ok_or(Misfit::Range),
            Self::Milliseconds => count.checked_mul(1000).ok_or(Misfit::Range),
            Self::Microseconds => Ok(count),
            Self::Nanoseconds => Ok(count.div_euclid(1000)),
        }
    }

    /// How many of this unit make exactly `micros`.
    pub fn count(self, micros: i64) -> Fit<i64> {
        number::rescale(micros.into(), 6, self as i32)?.try_into().map_err(|_| Misfit::Range)
    }

    fn guess(count: i64) -> Self {
        match count.unsigned_abs() {
            ..10_000_000_000 => Self::Seconds,
            10_000_000_000..10_000_000_000_000 => Self::Milliseconds,
            10_000_000_000_000..10_000_000_000_000_000 => Self::Microseconds,
            _ => Self::Nanoseconds,
        }
    }
}

pub(crate) fn parse_date(text: &[u8]) -> Fit<i32> {
    whole_days(Text(text).moment().ok_or(Misfit::Type)?.local_micros)
}

pub(crate) fn parse_time(text: &[u8]) -> Fit<i64> {
    let mut text = Text(text);
    let micros = text.time().ok_or(Misfit::Type)?;
    if matches!(text.offset_seconds(), Some(None | Some(0))) { Ok(micros) } else { Err(Misfit::Type) }
}

pub(crate) fn parse_timestamp(text: &[u8], unit: Option<Unit>) -> Fit<i64> {
    let counts = unit.is_some() && text.iter().all(u8::is_ascii_digit);
    match Text(text).moment() {
        Some(moment) if !counts => Ok(moment.local_micros - moment.offset_seconds.unwrap_or(0) * MICROS_PER_SECOND),
        // A mistyped compact date must not pass for an epoch number.
        None if unit.is_none() && matches!(text.len(), 8 | 14) && text.iter().all(u8::is_ascii_digit) => {
            Err(Misfit::Type)
        }
        _ => timestamp_from_number(number::parse_exact(text)?, unit),
    }
}

/// Whether a timestamp's text has an offset; `None` if it is no timestamp.
pub(crate) fn has_offset(text: &[u8]) -> Option<bool> {
    Text(text).moment().map(|moment| moment.offset_seconds.is_some())
}

pub(crate) fn timestamp_from_number((digits, scale): (i128, i32), unit: Option<Unit>) -> Fit<i64> {
    let count = floor(digits, scale, 0)?;
    if unit.is_none()
        && (10_000_000_000_000..100_000_000_000_000).contains(&count)
        && let Some(moment) = Text(itoa::Buffer::new().format(count).as_bytes()).moment()
    {
        return Ok(moment.local_micros);
    }
    let (is_guessed, unit) = (unit.is_none(), unit.unwrap_or_else(|| Unit::guess(count)));
    let micros = if scale <= 0 { unit.to_micros(count)? } else { floor(digits, scale, 6 - unit as i32)? };
    // In any unit, 9999-12-31 would pass for these 86 seconds of 1978.
    if is_guessed && (253_402_214_400_000..253_402_300_800_000).contains(&micros) {
        return Err(Misfit::NoUnit);
    }
    if PLAUSIBLE_DAYS.contains(&micros.div_euclid(MICROS_PER_DAY)) { Ok(micros) } else { Err(Misfit::Range) }
}

fn floor(digits: i128, from: i32, to: i32) -> Fit<i64> {
    let rounded = match to < from {
        true => digits.div_euclid(number::power(from.abs_diff(to)).unwrap_or(i128::MAX)),
        false => number::rescale(digits, from, to)?,
    };
    rounded.try_into().map_err(|_| Misfit::Range)
}

/// Days since 1970, or eight digits of year, month and day.
pub(crate) fn date_from_number(number: i64) -> Fit<i32> {
    match number {
        10_000_000..100_000_000 => parse_date(itoa::Buffer::new().format(number).as_bytes()),
        _ if PLAUSIBLE_DAYS.contains(&number) => Ok(number as i32),
        _ => Err(Misfit::Range),
    }
}

pub(crate) fn time_of_day(count: i64, unit: Unit) -> Fit<i64> {
    Some(unit.to_micros(count)?).filter(|micros| (0..MICROS_PER_DAY).contains(micros)).ok_or(Misfit::Range)
}

pub(crate) fn whole_days(micros: i64) -> Fit<i32> {
    if micros % MICROS_PER_DAY == 0 { Ok((micros / MICROS_PER_DAY) as i32) } else { Err(Misfit::TimeOfDay) }
}

pub(crate) fn days_from_civil(year: i32, month: u32, day: u32) -> Option<i32> {
    NaiveDate::from_ymd_opt(year, month, day).map(|date| date.to_epoch_days())
}

pub(crate) fn civil_from_days(days: i64) -> Fit<(i32, u32, u32)> {
    let date = days.try_into().ok().and_then(NaiveDate::from_epoch_days).ok_or(Misfit::Range)?;
    Ok((date.year(), date.month(), date.day()))
}

pub(crate) fn write_date(days: i64, out: &mut Vec<u8>) -> Fit<()> {
    let (year, month, day) = civil_from_days(days)?;
    match u32::try_from(year) {
        Ok(year @ ..10_000) => out.extend([pair(year / 100), pair(year % 100)].as_flattened()),
        _ => out.extend(format!("{year:+05}").bytes()),
    }
    for part in [month, day] {
        out.push(b'-');
        out.extend(pair(part));
    }
    Ok(())
}

/// With the shortest fraction that loses nothing.
pub(crate) fn write_time(micros: i64, out: &mut Vec<u8>) -> Fit<()> {
    let micros = time_of_day(micros, Unit::Microseconds)?;
    let (seconds, fraction) = ((micros / MICROS_PER_SECOND) as u32, (micros % MICROS_PER_SECOND) as u32);
    out.extend(pair(seconds / 3600));
    for part in [seconds / 60 % 60, seconds % 60] {
        out.push(b':');
        out.extend(pair(part));
    }
    if fraction != 0 {
        out.push(b'.');
        out.extend([fraction / 10_000, fraction / 100 % 100, fraction % 100].map(pair).as_flattened());
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
    Ok(())
}

fn pair(value: u32) -> [u8; 2] {
    [b'0' + (value / 10) as u8, b'0' + (value % 10) as u8]
}

struct Moment {
    local_micros: i64,
    offset_seconds: Option<i64>,
}

/// The part of a text that is still to be read.
struct Text<'a>(&'a [u8]);

impl Text<'_> {
    /// A date, then perhaps a time and an offset, then the end.
    fn moment(&mut self) -> Option<Moment> {
        let (days, compact) = self.date()?;
        let mut local_micros = i64::from(days) * MICROS_PER_DAY;
        if !self.0.is_empty() {
            // GoldenGate separates with a colon.
            let separated = self.eat(b"T") || self.eat(b" ") || self.eat(b"t") || self.eat(b":");
            (separated || compact).then_some(())?;
            local_micros += if compact && self.0.get(2) != Some(&b':') { self.compact_time()? } else { self.time()? };
        }
        Some(Moment { local_micros, offset_seconds: self.offset_seconds()? })
    }

    /// The days since 1970, and whether the date had no separators.
    fn date(&mut self) -> Option<(i32, bool)> {
        let year = match self.sign() {
            Some(sign) => sign as i32 * self.digits(4..=6)? as i32,
            None => self.digits(4..=4)? as i32,
        };
        let (month, day, compact) = match self.0 {
            [separator @ (b'-' | b'/' | b'.'), rest @ ..] => {
                self.0 = rest;
                (self.digits_before(&[*separator])?, self.digits(1..=2)?, false)
            }
            [b'0'..=b'9', ..] => (self.digits(2..=2)?, self.digits(2..=2)?, true),
            _ => {
                self.eat("年".as_bytes()).then_some(())?;
                (self.digits_before("月".as_bytes())?, self.digits_before("日".as_bytes())?, false)
            }
        };
        Some((days_from_civil(year, month, day)?, compact))
    }

    fn time(&mut self) -> Option<i64> {
        let hour = self.digits(1..=2)?;
        if self.eat(b":") {
            let minute = self.digits(2..=2)?;
            return match self.eat(b":") {
                true => Some(clock(hour, minute, self.digits(2..=2)?)? + self.fraction()?),
                false => clock(hour, minute, 0),
            };
        }
        self.eat("时".as_bytes()).then_some(())?;
        clock(hour, self.digits_before("分".as_bytes())?, self.digits_before("秒".as_bytes())?)
    }

    fn compact_time(&mut self) -> Option<i64> {
        Some(clock(self.digits(2..=2)?, self.digits(2..=2)?, self.digits(2..=2)?)? + self.fraction()?)
    }

    fn fraction(&mut self) -> Option<i64> {
        if !self.eat(b".") && !self.eat(b",") {
            return Some(0);
        }
        let before = self.0.len();
        let micros = i64::from(self.digits(1..=6)?) * 10_i64.pow((6 + self.0.len() - before) as u32);
        while self.digits(1..=9).is_some() {}
        Some(micros)
    }

    /// Reads to the end: an offset, or nothing.
    fn offset_seconds(&mut self) -> Option<Option<i64>> {
        if self.0.is_empty() {
            return Some(None);
        }
        self.eat(b" ");
        let named = self.eat(b"Z") || self.eat(b"z") || self.eat(b"UTC") || self.eat(b"GMT");
        let offset = match self.sign() {
            Some(sign) => {
                let hours = self.digits(2..=2)?;
                let mut part = || if self.eat(b":") { self.digits(2..=2) } else { self.digits(2..=2).or(Some(0)) };
                sign * clock(hours, part()?, part()?)? / MICROS_PER_SECOND
            }
            None => named.then_some(0)?,
        };
        // Java adds the zone's name, which the offset makes redundant.
        matches!(self.0, [] | [b'[', .., b']']).then_some(Some(offset))
    }

    fn sign(&mut self) -> Option<i64> {
        if self.eat(b"+") { Some(1) } else { self.eat(b"-").then_some(-1) }
    }

    #[inline(always)]
    fn eat(&mut self, prefix: &[u8]) -> bool {
        self.0.strip_prefix(prefix).map(|rest| self.0 = rest).is_some()
    }

    #[inline(always)]
    fn digits(&mut self, lengths: RangeInclusive<usize>) -> Option<u32> {
        let (mut length, mut value) = (0, 0);
        for digit in self.0.iter().take(*lengths.end()).take_while(|byte| byte.is_ascii_digit()) {
            (length, value) = (length + 1, value * 10 + u32::from(digit - b'0'));
        }
        (length >= *lengths.start()).then(|| {
            self.0 = &self.0[length..];
            value
        })
    }

    #[inline(always)]
    fn digits_before(&mut self, suffix: &[u8]) -> Option<u32> {
        self.digits(1..=2).filter(|_| self.eat(suffix))
    }
}

fn clock(hour: u32, minute: u32, second: u32) -> Option<i64> {
    (hour < 24 && minute < 60 && second < 60).then(|| i64::from(hour * 3600 + minute * 60 + second) * MICROS_PER_SECOND)
}
