//! The files that come along with a data set and are no data, such as its README and its licence.

use std::path::Path;

/// Whether a file that came along in a folder or an archive describes the data, and holds none.
pub(super) fn is_document(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let (stem, ending) = name.rsplit_once('.').unwrap_or((&name, ""));
    let stems = ["license", "licence", "copying", "notice", "citation", "changelog", "md5sums"];
    let is_prose =
        matches!(ending, "" | "txt") && (stem.contains("readme") || stems.contains(&stem));
    let endings = ["md", "rst", "pdf", "html", "htm", "rtf", "doc", "docx", "md5", "sha256"];
    is_prose || endings.contains(&ending) || matches!(name.as_str(), "thumbs.db" | "desktop.ini")
}
