//! Expands the directives in a file of WGSL, which has no way of its own to leave code out or to unroll a loop.
//!
//! | line | meaning, up to its `#end` |
//! | --- | --- |
//! | `#if NAME`, `#if !NAME`, `#else` | A constant that is not declared is 0. Each operand declares its name as 1. |
//! | `#for i from A below B` | Repeats with each number in place of `$i`. The bounds are numbers or constants. |
//! | `#for i in WORD..` | Repeats with each word in place of `$i`. |
//!
//! Elsewhere in a line, `#NAME` is that constant. Comments are dropped.

pub type Constants = [(String, u32)];

pub fn expand(text: &str, constants: &Constants) -> String {
    let lines = text.lines().map(|line| line.split("//").next().unwrap_or(line).trim_end());
    let mut out = String::new();
    expand_lines(&lines.filter(|line| !line.is_empty()).collect::<Vec<_>>(), constants, &mut out);
    out
}

fn expand_lines(mut lines: &[&str], constants: &Constants, out: &mut String) {
    let value = |word: &str| {
        word.parse()
            .unwrap_or_else(|_| constants.iter().find(|(name, _)| name == word).map_or(0, |found| found.1))
    };
    while let [line, rest @ ..] = lines {
        lines = rest;
        if !line.starts_with('#') {
            let mut pieces = line.split('#');
            out.extend(pieces.next());
            for piece in pieces {
                let end = piece.find(|c: char| c != '_' && !c.is_alphanumeric()).unwrap_or(piece.len());
                *out += &format!("{}{}", value(&piece[..end]), &piece[end..]);
            }
            out.push('\n');
            continue;
        }
        let [body, otherwise];
        (body, otherwise, lines) = block(rest);
        let mut repeat = |variable: &str, word: &str| {
            let filled: Vec<String> =
                body.iter().map(|line| line.replace(&format!("${variable}"), word)).collect();
            expand_lines(&filled.iter().map(String::as_str).collect::<Vec<_>>(), constants, out);
        };
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["#if", test] => {
                let holds = test.strip_prefix('!').map_or(value(test) != 0, |name| value(name) == 0);
                expand_lines(if holds { body } else { otherwise }, constants, out);
            }
            ["#for", variable, "from", start, "below", end] => {
                (value(start)..value(end)).for_each(|at| repeat(variable, &at.to_string()))
            }
            ["#for", variable, "in", ref words @ ..] => words.iter().for_each(|word| repeat(variable, word)),
            _ => panic!("{line:?} is not a directive"),
        }
    }
}

/// The lines of a block up to any `#else`, those from there to its `#end`, and those after it.
fn block<'a, 'b>(lines: &'a [&'b str]) -> (&'a [&'b str], &'a [&'b str], &'a [&'b str]) {
    let (mut depth, mut middle) = (0, None);
    for (at, &line) in lines.iter().enumerate() {
        match (line, depth) {
            ("#else", 0) => middle = Some(at),
            ("#end", 0) => {
                return (
                    &lines[..middle.unwrap_or(at)],
                    &lines[middle.map_or(at, |middle| middle + 1)..at],
                    &lines[at + 1..],
                );
            }
            ("#end", _) => depth -= 1,
            _ => depth += usize::from(line.starts_with("#if") || line.starts_with("#for")),
        }
    }
    panic!("a block has no `#end`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directives_choose_and_repeat_lines() {
        let constants = [("two".to_owned(), 2), ("a_wide".to_owned(), 1)];
        let cases = [
            ("#if two\nyes\n#else\nno\n#end\nend", "yes end"),
            ("#if absent\nyes\n#else\nno\n#end", "no"),
            ("#if !absent\narray<T, #two> // why\n#end", "array<T, 2>"),
            ("#for i from 0 below two\n#for j from $i below 2\n$i$j\n#end\n#end", "00 01 11"),
            ("#for s in a b\n#if $s_wide\n$s4\n#else\n$s1\n#end\n#end", "a4 b1"),
        ];
        for (text, want) in cases {
            assert_eq!(expand(text, &constants).trim().replace('\n', " "), want, "{text}");
        }
    }
}
