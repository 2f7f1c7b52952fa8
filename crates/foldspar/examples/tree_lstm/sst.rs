//! Reads the Stanford Sentiment Treebank: one tree per line, such as `(3 (2 It) (4 shines))`.

use std::collections::HashMap;
use std::path::Path;

use crate::tree::{Content, Corpus, Tree};

const CLASSES: usize = 5;
const UNKNOWN_WORD: usize = 0;

/// Reads `train.txt` and `dev.txt` in `folder`. The words are those of all of `train.txt`.
pub fn read(folder: &Path) -> Result<Corpus, String> {
    let mut ids: HashMap<String, usize> = HashMap::new();
    let train = read_file(&folder.join("train.txt"), |word| {
        let next = ids.len() + 1;
        *ids.entry(word.to_owned()).or_insert(next)
    })?;
    let dev = read_file(&folder.join("dev.txt"), |word| ids.get(word).copied().unwrap_or(UNKNOWN_WORD))?;
    Ok(Corpus { train, dev, words: ids.len() + 1, classes: CLASSES })
}

fn read_file(path: &Path, word_id: impl FnMut(&str) -> usize) -> Result<Vec<Tree>, String> {
    let bytes = std::fs::read(path)
        .map_err(|error| format!("{error}; --sst takes a folder with train.txt and dev.txt"));
    bytes
        .and_then(|bytes| parse(&decode(bytes)?, word_id))
        .map_err(|cause| format!("{}: {cause}", path.display()))
}

/// UTF-8, or UTF-16 if a byte order mark says so.
fn decode(bytes: Vec<u8>) -> Result<String, String> {
    let unit: fn([u8; 2]) -> u16 = match bytes[..] {
        [0xFF, 0xFE, ..] => u16::from_le_bytes,
        [0xFE, 0xFF, ..] => u16::from_be_bytes,
        _ => {
            return String::from_utf8(bytes).map_err(|error| {
                let before = &error.as_bytes()[..error.utf8_error().valid_up_to()];
                let line = before.iter().filter(|&&byte| byte == b'\n').count() + 1;
                format!("line {line} is not UTF-8; save the file as UTF-8")
            });
        }
    };
    let units: Vec<u16> = bytes.as_chunks().0.iter().map(|&pair| unit(pair)).collect();
    String::from_utf16(&units).map_err(|_| "the text is broken UTF-16; save the file as UTF-8".into())
}

fn parse(text: &str, mut word_id: impl FnMut(&str) -> usize) -> Result<Vec<Tree>, String> {
    let mut trees = Vec::new();
    for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        // Joined files have a byte order mark wherever one of them began.
        let line = line.trim_start_matches('\u{feff}').trim();
        if !line.is_empty() {
            trees.push(parse_tree(line, &mut word_id).map_err(|cause| format!("line {number}: {cause}"))?);
        }
    }
    if trees.is_empty() {
        return Err("it holds no trees; each line must be one, such as (3 (2 It) (4 shines))".into());
    }
    Ok(trees)
}

/// Brackets, and the text between them and ASCII spaces. A no-break space is part of its word.
fn tokens(line: &str) -> impl Iterator<Item = &str> {
    let pieces = line.split_ascii_whitespace().flat_map(|piece| piece.split_inclusive(['(', ')']));
    let parts = pieces.map(|piece| piece.split_at(piece.trim_end_matches(['(', ')']).len()));
    parts.flat_map(|(text, bracket)| [text, bracket]).filter(|token| !token.is_empty())
}

/// A node whose closing bracket is still to come.
struct Open {
    label: i64,
    words: Vec<usize>,
    children: Vec<usize>,
}

fn parse_tree(line: &str, word_id: &mut impl FnMut(&str) -> usize) -> Result<Tree, String> {
    let (mut tree, mut open, mut tokens) = (Tree::default(), Vec::<Open>::new(), tokens(line));
    while let Some(token) = tokens.next() {
        match (token, open.last_mut()) {
            (_, None) if token != "(" || !tree.nodes.is_empty() => {
                return Err(format!(
                    "{} is outside the tree; a line holds one tree in brackets",
                    quoted(token)
                ));
            }
            ("(", _) => {
                open.push(Open { label: label(tokens.next())?, words: Vec::new(), children: Vec::new() })
            }
            (")", Some(node)) => {
                let position = tree.push(content(node)?, node.label);
                open.pop();
                open.last_mut().into_iter().for_each(|parent| parent.children.push(position));
            }
            (word, node) => node.into_iter().for_each(|node| node.words.push(word_id(word))),
        }
    }
    match open.len() {
        0 => Ok(tree),
        missing => Err(format!("the tree is cut short; it lacks {missing} closing bracket(s)")),
    }
}

fn label(token: Option<&str>) -> Result<i64, String> {
    let label =
        token.and_then(|token| token.parse().ok()).filter(|label| (0..CLASSES as i64).contains(label));
    label.ok_or_else(|| {
        let found = token.map_or("the end of the line".into(), quoted);
        format!("a bracket is followed by {found}; it must be a label from 0 to {}", CLASSES - 1)
    })
}

fn content(node: &Open) -> Result<Content, String> {
    match (&node.words[..], &node.children[..]) {
        (&[word], []) => Ok(Content::Word(word)),
        ([], &[left, right]) => Ok(Content::Children(left, right)),
        (words, children) => Err(format!(
            "a node has {} word(s) and {} subtree(s); it must have one word or two subtrees",
            words.len(),
            children.len()
        )),
    }
}

/// The start of `token`, escaped.
fn quoted(token: &str) -> String {
    format!("{:?}", token.chars().take(30).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_bytes(bytes: &[u8]) -> Result<Vec<Tree>, String> {
        parse(&decode(bytes.to_vec())?, |word| word.chars().count())
    }

    #[test]
    fn files_are_read_as_editors_save_them() {
        let text = "(3 (2 8\u{a0}1/2) (4 shines))\n(0 no)\n";
        let want = vec![
            Tree {
                nodes: vec![Content::Word(5), Content::Word(6), Content::Children(0, 1)],
                labels: vec![2, 4, 3],
            },
            Tree { nodes: vec![Content::Word(2)], labels: vec![0] },
        ];
        let cases: [(&str, Vec<u8>); 7] = [
            ("plain", text.into()),
            ("CRLF", text.replace('\n', "\r\n").into()),
            ("CR", text.replace('\n', "\r").into()),
            ("BOM", format!("\u{feff}{text}").into()),
            ("blank lines", text.replace('\n', "\n \t\n\n").into()),
            ("no spaces or last newline", text.replace(" (", "(").trim().into()),
            ("UTF-16", format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ];
        for (name, bytes) in cases {
            assert_eq!(read_bytes(&bytes).as_ref(), Ok(&want), "{name}");
        }
    }

    #[test]
    fn a_broken_tree_is_refused_with_its_line() {
        let cases: [(&[u8], &str); 9] = [
            (b"(3 (2 a) (4 b)", "lacks 1 closing"),
            (b"(3 a))", "\")\" is outside"),
            (b"(3 a) (3 b)", "\"(\" is outside"),
            (b"word", "\"word\" is outside"),
            (b"(5 a)", "followed by \"5\""),
            (b"(", "the end of the line"),
            (b"(3 (2 a))", "1 subtree"),
            (b"(3 a b)", "2 word"),
            (b"(3 caf\xe9)", "not UTF-8"),
        ];
        for (line, cause) in cases {
            let error = read_bytes(&[b"(1 fine)\r\n\r\n", line].concat()).unwrap_err();
            assert!(error.starts_with("line 3") && error.contains(cause), "{error}");
        }
        assert!(read_bytes(b"\n\n").unwrap_err().contains("no trees"));
    }

    #[test]
    fn depth_needs_no_stack() {
        let line = format!("{}(1 a){}", "(2 ".repeat(100_000), " (1 b))".repeat(100_000));
        assert_eq!(read_bytes(line.as_bytes()).unwrap()[0].nodes.len(), 200_001);
    }
}
