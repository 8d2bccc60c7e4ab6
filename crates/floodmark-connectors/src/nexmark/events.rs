//! Nexmark's events, with the proportions, skew and sizes of the benchmark's version for Flink.
//!
//! Events come in *rounds*: some people, then some auctions, and then the bids. Sellers, bidders and the auctions that get
//! bids are either *hot*, which one in a hundred is for a while, or else any of the recent ones.

use fastrand::Rng;
use floodmark_expr::Value;
use floodmark_time::EpochMillis;

const FIRST_ID: u64 = 1000;
/// The benchmark adds [`FIRST_ID`] to a bidder twice, which decides how many rows its joins give.
const FIRST_BIDDER_ID: u64 = 2 * FIRST_ID;
const CATEGORIES: std::ops::Range<u64> = 10..15;
/// Another person or auction becomes the hot one after so many new ones.
const HOT_TURN: u64 = 100;
const ACTIVE_PEOPLE: u64 = 1000;
const OPEN_AUCTIONS: u64 = 100;
/// So many people and auctions may be named before they have come.
const IDS_AHEAD: u64 = 10;
const COLD_CHANNELS: u64 = 10_000;
/// Half of the bids come through these, and the queries name them.
const HOT_CHANNELS: [&str; 4] = ["Google", "Facebook", "Baidu", "Apple"];

const STATES: [&str; 6] = ["AZ", "CA", "ID", "OR", "WA", "WY"];
const CITIES: [&str; 8] =
    ["Tucson", "Sacramento", "San Diego", "Nampa", "Eugene", "Salem", "Spokane", "Casper"];
const GIVEN_NAMES: [&str; 10] =
    ["Ada", "Bruno", "Cleo", "Devi", "Elias", "Fay", "Goran", "Hana", "Idris", "June"];
const FAMILY_NAMES: [&str; 9] =
    ["Abbot", "Baker", "Chen", "Duarte", "Evans", "Fischer", "Gupta", "Haddad", "Ivanov"];

/// A person, an auction or a bid.
pub(super) struct Event {
    /// Its `event_type`.
    pub(super) kind: usize,
    /// In the order of [its columns](super::columns).
    pub(super) fields: Vec<Value>,
}

pub(super) struct Generator {
    pub(super) events_per_second: u64,
    pub(super) people_per_round: u64,
    pub(super) auctions_per_round: u64,
    pub(super) bids_per_round: u64,
    pub(super) person_bytes: usize,
    pub(super) auction_bytes: usize,
    pub(super) bid_bytes: usize,
    pub(super) hot_auction_ratio: u64,
    pub(super) hot_bidder_ratio: u64,
    pub(super) hot_seller_ratio: u64,
}

impl Generator {
    fn round_len(&self) -> u64 {
        self.people_per_round + self.auctions_per_round + self.bids_per_round
    }

    pub(super) fn mean_event_bytes(&self) -> usize {
        /// What `extra` is not counted against, such as a bid's URL.
        const UNCOUNTED_BYTES: usize = 100;
        let round_bytes = self.people_per_round * self.person_bytes as u64
            + self.auctions_per_round * self.auction_bytes as u64
            + self.bids_per_round * self.bid_bytes as u64;
        (round_bytes / self.round_len()) as usize + UNCOUNTED_BYTES
    }

    /// How long this many events take.
    fn duration_ms(&self, events: u64) -> i64 {
        (u128::from(events) * 1000 / u128::from(self.events_per_second)) as i64
    }

    pub(super) fn event(&self, number: u64, first_time: EpochMillis) -> Event {
        let (round, place) = (number / self.round_len(), number % self.round_len());
        let (time, random) = (first_time + self.duration_ms(number), &mut seeded(number));
        let newest_person = round * self.people_per_round + place.min(self.people_per_round - 1);
        let Some(place) = place.checked_sub(self.people_per_round) else {
            return Event { kind: 0, fields: self.person(newest_person, time, random) };
        };
        let newest_auction = round * self.auctions_per_round + place.min(self.auctions_per_round - 1);
        if place < self.auctions_per_round {
            Event { kind: 1, fields: self.auction(newest_auction, newest_person, time, random) }
        } else {
            Event { kind: 2, fields: self.bid(newest_auction, newest_person, time, random) }
        }
    }

    fn person(&self, index: u64, time: EpochMillis, random: &mut Rng) -> Vec<Value> {
        let texts = [
            format!("{} {}", one_of(&GIVEN_NAMES, random), one_of(&FAMILY_NAMES, random)),
            format!("{}@{}.example", word(7, ' ', random), word(5, ' ', random)),
            [(); 4].map(|()| format!("{:04}", random.u32(..10_000))).join(" "),
            one_of(&CITIES, random).to_owned(),
            one_of(&STATES, random).to_owned(),
        ];
        let used_bytes = size_of::<u64>() + texts.iter().map(String::len).sum::<usize>();
        let mut fields = vec![integer(FIRST_ID + index)];
        fields.extend(texts.iter().map(|text| Value::from(text.as_str())));
        fields.extend([Value::Int(time), padding(self.person_bytes.saturating_sub(used_bytes), random)]);
        fields
    }

    fn auction(&self, index: u64, newest_person: u64, time: EpochMillis, random: &mut Rng) -> Vec<Value> {
        let seller = hot(newest_person, self.hot_seller_ratio, random)
            .unwrap_or_else(|| recent(newest_person, ACTIVE_PEOPLE - 1, random));
        let (item, description) = (word(20, ' ', random), word(100, ' ', random));
        let used_bytes = 6 * size_of::<u64>() + item.len() + description.len();
        let initial_bid = price(random);
        // On average it is open until that many more have been opened.
        let mean_open_ms = self.duration_ms(OPEN_AUCTIONS * self.round_len() / self.auctions_per_round);
        vec![
            integer(FIRST_ID + index),
            item.as_str().into(),
            description.as_str().into(),
            integer(initial_bid),
            integer(initial_bid + price(random)),
            Value::Int(time),
            Value::Int(time + random.i64(1..=(2 * mean_open_ms).max(1))),
            integer(FIRST_ID + seller),
            integer(random.u64(CATEGORIES)),
            padding(self.auction_bytes.saturating_sub(used_bytes), random),
        ]
    }

    fn bid(
        &self,
        newest_auction: u64,
        newest_person: u64,
        time: EpochMillis,
        random: &mut Rng,
    ) -> Vec<Value> {
        let auction = hot(newest_auction, self.hot_auction_ratio, random)
            .unwrap_or_else(|| recent(newest_auction, OPEN_AUCTIONS, random));
        // The hot bidder is the one after the hot seller.
        let bidder = hot(newest_person, self.hot_bidder_ratio, random)
            .map_or_else(|| recent(newest_person, ACTIVE_PEOPLE - 1, random), |seller| seller + 1);
        let (channel, url) = channel(random);
        vec![
            integer(FIRST_ID + auction),
            integer(FIRST_BIDDER_ID + bidder),
            integer(price(random)),
            channel.as_str().into(),
            url.as_str().into(),
            Value::Int(time),
            padding(self.bid_bytes.saturating_sub(4 * size_of::<u64>()), random),
        ]
    }
}

/// Neighbouring seeds would give related numbers, so the seed is stirred first.
fn seeded(seed: u64) -> Rng {
    Rng::with_seed(Rng::with_seed(seed).u64(..))
}

fn integer(number: u64) -> Value {
    Value::Int(number as i64)
}

fn one_of(choices: &[&'static str], random: &mut Rng) -> &'static str {
    choices[random.usize(..choices.len())]
}

/// The hot one's index, in all cases but one in `ratio`.
fn hot(newest: u64, ratio: u64, random: &mut Rng) -> Option<u64> {
    (random.u64(..ratio) > 0).then_some(newest - newest % HOT_TURN)
}

fn recent(newest: u64, reach: u64, random: &mut Rng) -> u64 {
    random.u64(newest.saturating_sub(reach)..=newest + IDS_AHEAD)
}

/// Cents, from a dollar to a million, with each order of magnitude as likely.
fn price(random: &mut Rng) -> u64 {
    10_f64.powf(2.0 + 6.0 * random.f64()).round() as u64
}

/// A channel, and its URL, which is always the same.
fn channel(random: &mut Rng) -> (String, String) {
    let hot = random.bool().then(|| random.usize(..HOT_CHANNELS.len()));
    let number = hot.map_or_else(|| random.u64(..COLD_CHANNELS), |hot| COLD_CHANNELS + hot as u64);
    let own = &mut seeded(!number);
    let folders = [(); 3].map(|()| word(5, '_', own)).join("/");
    let url = format!("https://www.example.com/{folders}/item.htm?query=1");
    match hot {
        Some(hot) => (HOT_CHANNELS[hot].to_owned(), url),
        None if own.u8(..10) == 0 => (format!("channel-{number}"), url),
        None => (format!("channel-{number}"), format!("{url}&channel_id={}", own.u32(..1 << 31))),
    }
}

/// At least three characters and fewer than `limit`, with a `gap` now and then.
fn word(limit: usize, gap: char, random: &mut Rng) -> String {
    let len = random.usize(3..limit);
    let text: String =
        (0..len).map(|_| if random.u8(..13) == 0 { gap } else { random.lowercase() }).collect();
    text.trim().to_owned()
}

/// Within a fifth of `mean_len`. As in the benchmark, half of the characters lie below `a`, and one of those is the
/// backslash, which JSON must escape.
fn padding(mean_len: usize, random: &mut Rng) -> Value {
    let len = random.usize(mean_len - mean_len / 5..=mean_len + mean_len / 5);
    (0..len).map(|_| char::from(random.u8(b'H'..=b'z'))).collect::<String>().as_str().into()
}
