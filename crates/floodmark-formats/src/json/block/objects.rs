//! Finds the members of one object in each line of a block, a member of all the lines at a time.
//!
//! The objects that are the value of a ROW column are gathered, and scanned together in the same way, before their lines go on.

use std::hint::select_unpredictable;

use super::MAX_LINES;
use super::values::{
    Found, Span, View, integer_len, short_string_len, skip_long_string, skip_other, string_len, view, window,
};
use crate::columnar::keys::{FORGOTTEN, LeadIndex, Member, START};
use crate::columnar::{Column, Kind, Spec};
use crate::json::Scanner;
use crate::simd::{Lanes, WINDOW_BYTES};

/// A line that has more to read.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    pub(super) line: u32,
    pub(super) at: u32,
}

/// The objects of one ROW in the lines of a block.
#[derive(Default)]
pub(super) struct Objects {
    /// By field, and one more for the values that are not wanted.
    pub(super) spans: Vec<[Span; MAX_LINES]>,
    /// By field, for those that are ROWs.
    pub(super) nested: Vec<Option<Self>>,
    /// At the opening braces before a scan.
    pub(super) cursors: Vec<Cursor>,
    /// Behind the closing braces after a scan. A line that is not sound is left out.
    pub(super) ended: Vec<Cursor>,
    /// The cursors of a pass that are not like its first.
    unlike: Vec<Cursor>,
    /// The fields whose objects a pass has come to.
    entered: Vec<usize>,
}

impl Objects {
    /// Makes every field absent from every line.
    pub(super) fn clear(&mut self, row: &Spec) {
        if self.nested.is_empty() {
            self.nested
                .extend(row.children.iter().map(|field| (field.kind == Kind::Row).then(Self::default)));
        }
        self.spans.clear();
        self.spans.resize(row.children.len() + 1, [Span::default(); MAX_LINES]);
        for (nested, field) in self.nested.iter_mut().zip(&row.children) {
            nested.iter_mut().for_each(|nested| nested.clear(field));
        }
    }

    /// Moves the cursors through their objects, which are `depth` deep.
    #[inline(never)]
    pub(super) fn scan<L: Lanes>(&mut self, scanner: &Scanner<'_, L>, row: &mut Column<'_>, depth: usize) {
        scanner.lanes.enter(
            #[inline(always)]
            || {
                let (mut cursors, mut unlike) =
                    (std::mem::take(&mut self.cursors), std::mem::take(&mut self.unlike));
                let mut pass = Pass { scanner, objects: self, row, depth, previous: START };
                while !cursors.is_empty() {
                    pass.run(&mut cursors, &mut unlike);
                    pass.previous = FORGOTTEN;
                }
                (self.cursors, self.unlike) = (cursors, unlike);
            },
        );
    }
}

/// Reads one more member of each object.
struct Pass<'a, 'b, 'c, L> {
    scanner: &'a Scanner<'b, L>,
    objects: &'a mut Objects,
    row: &'a mut Column<'c>,
    depth: usize,
    /// `START` in the first pass.
    previous: LeadIndex,
}

impl<L: Lanes> Pass<'_, '_, '_, L> {
    /// Moves each cursor on, and takes out those whose objects have ended.
    #[inline(always)]
    fn run(&mut self, cursors: &mut Vec<Cursor>, unlike: &mut Vec<Cursor>) {
        let scanner = self.scanner;
        if self.previous != START && cursors.iter().all(|cursor| scanner.byte(cursor.at as usize) == b'}') {
            return self
                .objects
                .ended
                .extend(cursors.drain(..).map(|cursor| Cursor { at: cursor.at + 1, ..cursor }));
        }
        if self.run_alike(cursors, unlike).is_none() {
            unlike.append(cursors);
        }
        for cursor in unlike.drain(..) {
            if let Some(at) = self.read_member(cursor) {
                cursors.push(Cursor { at, ..cursor });
            }
        }
        while let Some(field) = self.objects.entered.pop() {
            if let Some(nested) = &mut self.objects.nested[field] {
                nested.scan(scanner, &mut self.row.children[field], self.depth + 1);
                cursors.append(&mut nested.ended);
            }
        }
    }

    /// Moves on the cursors that are at the same key as the first, with the same kind of value, and takes the others out.
    #[inline(always)]
    fn run_alike(&mut self, cursors: &mut Vec<Cursor>, unlike: &mut Vec<Cursor>) -> Option<()> {
        let (scanner, lanes, text, depth) = (self.scanner, self.scanner.lanes, self.scanner.text, self.depth);
        let first = view(text, cursors[0].at as usize)?;
        if first[0] != b'}' && self.row.leads.find(lanes, window(first, 0), self.previous).is_none() {
            self.learn(cursors[0]);
        }
        let lead = self.row.leads.find(lanes, window(first, 0), self.previous)?;
        let (len, field, example) = (lead.len(), lead.column(), *window(first, 0));
        if len >= WINDOW_BYTES {
            return None;
        }
        if matches!(self.objects.nested.get(field), Some(Some(_))) {
            let mut kept = 0;
            for index in 0..cursors.len() {
                let cursor = cursors[index];
                let Some(view) = view(text, cursor.at as usize) else {
                    unlike.push(cursor);
                    continue;
                };
                if !lanes.starts_alike(window(view, 0), &example, len) {
                    unlike.push(cursor);
                } else if let Some(at) = self.read_row(cursor, field, cursor.at + len as u32) {
                    cursors[kept] = Cursor { at, ..cursor };
                    kept += 1;
                }
            }
            cursors.truncate(kept);
            return Some(());
        }
        let unwanted = self.objects.spans.len() - 1;
        let spans = self.objects.spans[..unwanted].get_mut(field);
        // Each use is a loop of its own, with nothing left to decide inside it.
        macro_rules! advance {
            ($alike_len:expr, |$view:ident, $start:ident| $find:expr) => {{
                let find = finder(
                    #[inline(always)]
                    |$view, $start| {
                        if lanes.starts_alike(window($view, 0), &example, $alike_len) { $find } else { None }
                    },
                );
                match spans {
                    Some(spans) => advance(text, cursors, unlike, len, find, |line, span| {
                        std::mem::replace(&mut spans[line as usize % MAX_LINES], span).is_absent()
                    }),
                    None => advance(text, cursors, unlike, len, find, |_, _| true),
                }
            }};
        }
        match first[len] {
            b'"' if short_string_len(lanes, first, len).is_some_and(|len| len <= SHORT_STRING_BYTES) => {
                advance!(len + 1, |view, start| match short_string_len(lanes, view, len) {
                    Some(value_len) => Some(Found::plain(start, value_len, true)),
                    None => skip_other(scanner, start, depth),
                })
            }
            b'"' => advance!(len + 1, |_view, start| match skip_long_string(scanner, start) {
                None => skip_other(scanner, start, depth),
                found => found,
            }),
            b'0'..=b'9' => advance!(len, |view, start| match integer_len(lanes, view, len) {
                (digits, true) => Some(Found::plain(start, digits, false)),
                _ => skip_other(scanner, start, depth),
            }),
            _ => advance!(len, |view, start| match view[len..].starts_with(b"null") {
                true => Some(Found::null(start)),
                false => skip_other(scanner, start, depth),
            }),
        }
        Some(())
    }

    /// Reads any member, and gives where the object goes on, unless the cursor leaves this pass.
    #[inline(always)]
    fn read_member(&mut self, cursor: Cursor) -> Option<u32> {
        let (lanes, at) = (self.scanner.lanes, cursor.at as usize);
        if self.scanner.byte(at) == b'}' && self.previous != START {
            return self.end_object(cursor, at + 1);
        }
        let Some(view) = view(self.scanner.text, at) else { return self.read_slowly(cursor) };
        let Some(lead) = self.row.leads.find(lanes, window(view, 0), self.previous) else {
            return self.read_slowly(cursor);
        };
        let (len, field) = (lead.len().min(WINDOW_BYTES), lead.column());
        let (string, integer) = (string_len(lanes, view, len), integer_len(lanes, view, len));
        let (is_quoted, start) = (view[len] == b'"', (at + len) as u32);
        match select_unpredictable(is_quoted, string, integer) {
            (value_len, true) => self.add_value(cursor, field, Found::plain(start, value_len, is_quoted)),
            _ => self.read_other(cursor, field, start),
        }
    }

    #[inline(never)]
    fn read_slowly(&mut self, cursor: Cursor) -> Option<u32> {
        match self.learn(cursor)? {
            Ok(Member { column, value, .. }) => self.read_other(cursor, column, value as u32),
            Err(end) => self.end_object(cursor, end),
        }
    }

    #[inline(always)]
    fn read_other(&mut self, cursor: Cursor, field: usize, start: u32) -> Option<u32> {
        if matches!(self.objects.nested.get(field), Some(Some(_))) {
            return self.read_row(cursor, field, start);
        }
        self.add_value(cursor, field, skip_other(self.scanner, start, self.depth)?)
    }

    /// Takes the cursor of an object out of this pass, to come back once the object is scanned.
    #[inline(always)]
    fn read_row(&mut self, cursor: Cursor, field: usize, start: u32) -> Option<u32> {
        match self.scanner.text.get(start as usize..)? {
            [b'n', b'u', b'l', b'l', ..] => self.add_value(cursor, field, Found::null(start)),
            [b'{', ..] if self.scanner.allows_depth(self.depth + 1) => {
                self.add_value(cursor, field, Found { span: Span::ENTERED, next: start })?;
                let nested = self.objects.nested[field].as_mut()?;
                self.objects.entered.extend(nested.cursors.is_empty().then_some(field));
                nested.cursors.push(Cursor { at: start, ..cursor });
                None
            }
            _ => None,
        }
    }

    /// Notes where a value is, and gives its end, unless its key has come before.
    #[inline(always)]
    fn add_value(&mut self, cursor: Cursor, field: usize, Found { span, next }: Found) -> Option<u32> {
        let unwanted = self.objects.spans.len() - 1;
        let slot = &mut self.objects.spans[field.min(unwanted)][cursor.line as usize % MAX_LINES];
        let is_repeated = (field < unwanted) & !std::mem::replace(slot, span).is_absent();
        (!is_repeated).then_some(next)
    }

    fn learn(&mut self, cursor: Cursor) -> Option<Result<Member, usize>> {
        if self.previous == START && self.scanner.byte(cursor.at as usize) != b'{' {
            return None;
        }
        self.row.leads.learn(self.scanner, cursor.at as usize, self.previous, &self.row.spec.child_names).ok()
    }

    #[inline(always)]
    fn end_object(&mut self, cursor: Cursor, end: usize) -> Option<u32> {
        self.objects.ended.push(Cursor { at: end as u32, ..cursor });
        None
    }
}

/// If a pass's first string is no longer than this, the others are expected to be plain and within a block.
const SHORT_STRING_BYTES: usize = 48;

/// Lets a closure have an attribute, which only an argument can.
#[inline(always)]
fn finder<F: Fn(&View, u32) -> Option<Found>>(find: F) -> F {
    find
}

/// Moves each cursor past a lead and a value. One that `find` or `keep` declines goes to `unlike`.
#[inline(always)]
fn advance(
    text: &[u8],
    cursors: &mut Vec<Cursor>,
    unlike: &mut Vec<Cursor>,
    lead_len: usize,
    find: impl Fn(&View, u32) -> Option<Found>,
    mut keep: impl FnMut(u32, Span) -> bool,
) {
    let mut kept = 0;
    let places = &mut cursors[..];
    for index in 0..places.len() {
        let cursor = places[index];
        let found = match view(text, cursor.at as usize) {
            Some(view) => find(view, cursor.at + lead_len as u32),
            None => None,
        };
        match found {
            Some(found) if keep(cursor.line, found.span) => {
                places[kept] = Cursor { at: found.next, ..cursor };
                kept += 1;
            }
            _ => unlike.push(cursor),
        }
    }
    cursors.truncate(kept);
}
