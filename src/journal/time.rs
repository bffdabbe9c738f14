//! Moments: as stored, as shown and as typed.

use std::fmt;
use std::str::FromStr;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};
use serde::{Deserialize, Serialize};

/// A moment, stored as microseconds since the Unix epoch and displayed as RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(i64);

impl Time {
    pub fn now() -> Self {
        Timestamp::now().into()
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_microsecond(self.0).unwrap_or_default()
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self(timestamp.as_microsecond())
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", self.timestamp())
    }
}

/// Reads RFC 3339, a local date with or without a time, or how long ago.
impl FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let local = |_| text.parse::<DateTime>()?.to_zoned_datetime(TimeZone::system());
        let ago = |_| ZonedDateTime::now().checked_sub(text.parse::<Span>()?.abs());
        let moment = text.parse().or_else(|error| local(error).or_else(ago).map(|moment| moment.timestamp()));
        moment
            .map(Self::from)
            .map_err(|_: jiff::Error| "expected a time such as `2h`, `7d`, `2026-12-01` or `2026-12-01 14:30`")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_absolute_local_or_ago() {
        let time = |text: &str| text.parse::<Time>();
        assert_eq!(time("2026-12-01T14:30:00+02:00").unwrap().to_string(), "2026-12-01T12:30:00.000Z");
        let ascending = ["2001-01-01", "2001-01-01 14:30", "1y", "2 weeks ago", "7d", "1h 30m", "90s"];
        assert!(ascending.map(|text| time(text).unwrap()).is_sorted_by(|earlier, later| earlier < later));
        assert!(["", "7", "soon", "2026-13-01", "99999999y"].into_iter().all(|text| time(text).is_err()));
    }
}
