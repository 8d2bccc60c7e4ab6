//! Which watermark delay the data needs, for a terminal or as an HTML file.

mod html;
mod text;
mod wording;

pub use html::to_html;
pub use text::to_text;
