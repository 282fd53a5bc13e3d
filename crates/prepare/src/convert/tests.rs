use std::io::Write;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_cast::display::array_value_to_string;
use xdl_data::Columns;

use super::*;
use crate::DateOrder;

fn convert_with(bytes: &[u8], options: Convert) -> Result<RecordBatch, String> {
    let folder = tempfile::tempdir().unwrap();
    let input = folder.path().join("rows.txt");
    let output = folder.path().join("rows.parquet");
    std::fs::write(&input, bytes).unwrap();
    let convert =
        Convert { inputs: vec![input.to_str().unwrap().into()], output: output.clone(), ..options };
    let done = convert.run(&|_, _| ()).map_err(|error| error.to_string());
    assert_eq!(folder.path().read_dir().unwrap().count(), 1 + usize::from(done.is_ok()));
    done.map(|_| {
        Columns::all(&[xdl_data::ListedFile::at(output)]).unwrap().take(usize::MAX).unwrap()
    })
}

/// A line for each column: its name, type and values.
fn shown(rows: RecordBatch) -> String {
    let line = |(field, values): (&Arc<arrow_schema::Field>, &arrow_array::ArrayRef)| {
        let cells: Vec<_> =
            (0..values.len()).map(|row| array_value_to_string(values, row).unwrap()).collect();
        format!("{} {}: {}", field.name(), field.data_type(), cells.join(" / "))
    };
    rows.schema_ref().fields().iter().zip(rows.columns()).map(line).collect::<Vec<_>>().join("\n")
}

fn convert(text: impl AsRef<[u8]>) -> String {
    convert_with(text.as_ref(), Convert::default()).map_or_else(|error| error, shown)
}

const CSV: &str =
    "label,zip,price,day,note\n1,042,0.5,2024-03-25,a\n0,7,1200.25,2024-04-01,NA\n1,,,,\u{e9}\n";
const JSONL: &str = r#"{"y": true, "id": "42", "n": 1, "u": {"a": [1, 2]}, "h": [{"i": 1}, {"j": "x"}]}
{"y": false, "id": 7, "n": 2.5, "u": null, "big": 18446744073709551615}
"#;
const LIBSVM: &str = "# made by hand\n+1 qid:3 1:0.5 7:2\n-1 qid:4 # nothing\n";
const XDL: &str = "r7|u77|seen@901:2.5,17;city@x|price@19.9;v@1,2|1,0|1700000000\nr8|u77|city@12|price@5|0,0|1700000001\n";

const LIBFFM: &str = "1 0:3:0.5 1:9:1 0:4:2\n0 1:8:0.25\n";
const VW: &str = "1 2.5 'a|u u1 |i:2 i5 price:0.5\n-1 |u u2 | x |u u3\n";

fn criteo() -> String {
    let line = |label: u8, id: &str| {
        format!("{label}\t{}\t-3{}\n", "\t5".repeat(11), format!("\t{id}").repeat(26))
    };
    line(0, "00000012") + &line(1, "1e500000") + &line(1, "")
}

#[test]
fn each_format_gives_its_columns() {
    let want = "label Int64: 1 / 0 / 1\nzip Utf8: 042 / 7 / \nprice Float64: 0.5 / 1200.25 / \nday Date32: 2024-03-25 / 2024-04-01 / \nnote Utf8: a / NA / \u{e9}";
    assert_eq!(convert(CSV), want);
    let want = "y Boolean: true / false\nid Utf8: 42 / 7\nn Float64: 1.0 / 2.5\nu.a List(Int64): [1, 2] / \nh.i List(Int64): [1, ] / \nh.j List(Utf8): [, x] / \nbig Utf8:  / 18446744073709551615";
    assert_eq!(convert(JSONL).replace("u Null:  / \n", ""), want);
    let want = "label Int64: 1 / 0\nqid Int64: 3 / 4\nfeatures List(Int64): [1, 7] / []\nfeatures_weight List(Float64): [0.5, 2.0] / []";
    assert_eq!(convert(LIBSVM), want);
    for part in [
        "seen_weight List(Float64): [2.5, 1.0] / \n",
        "city List(Utf8): [x] / [12]",
        "price Float64: 19.9 / 5.0",
        "v List(Int64): [1, 2] / \n",
        "label_1 Int64: 0 / 0",
    ] {
        assert!(convert(XDL).contains(part), "{part} is not in\n{}", convert(XDL));
    }
    for part in
        ["I1 Int64:  /  / \n", "I13 Int64: -3 / -3 / -3", "C26 Utf8: 00000012 / 1e500000 / "]
    {
        assert!(convert(criteo()).contains(part), "{part} is not in\n{}", convert(criteo()));
    }
}

#[test]
fn every_format_reads_alike_however_it_was_saved() {
    for text in [CSV, JSONL, LIBSVM, XDL, LIBFFM, VW, &criteo()] {
        let mut zipped = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        zipped.write_all(text.as_bytes()).unwrap();
        let wide = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [
            format!("\u{feff}{text}"),
            text.replace('\n', "\r\n"),
            text.replace('\n', "\r"),
            format!("\n{}", text.replace('\n', "\n \n")),
            text.strip_suffix('\n').unwrap().into(),
        ];
        for saved in
            texts.map(String::into_bytes).into_iter().chain([zipped.finish().unwrap(), wide])
        {
            assert_eq!(convert(&saved), convert(text), "{}", String::from_utf8_lossy(&saved));
        }
    }
}

#[test]
fn a_table_reads_alike_from_any_spreadsheet_or_database() {
    let quoted: String =
        CSV.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\",\""))).collect();
    let (header, _) = CSV.split_once('\n').unwrap();
    for saved in [
        CSV.replace(',', "\t"),
        CSV.replace(',', "|"),
        CSV.replace(',', " , "),
        CSV.replace(',', "::"),
        CSV.replace(',', ";").replace("1200.25", "1.200,25").replace("0.5", "0,5"),
        CSV.replace("1200.25", "\"1,200.25\""),
        CSV.replace("2024-03-25", "25.03.2024").replace("2024-04-01", "1 Apr 2024"),
        CSV.replace("2024-03-25", "3/25/2024").replace("2024-04-01", "4/1/2024"),
        CSV.replace("1,,,,", "1,NULL,#N/A,\\N,"),
        CSV.replace('\n', ",\n"),
        CSV.replace('\n', "\n,,,,\n"),
        format!("Clicks, by day\nExported today,,,,\n\n{CSV}"),
        format!("sep=;\n{}", CSV.replace(',', ";")),
        format!("{CSV}{header}\n"),
        quoted,
    ] {
        assert_eq!(convert(&saved), convert(CSV), "{saved}");
    }
}

#[test]
fn a_columns_last_value_decides_its_type_as_much_as_its_first() {
    for (first, last, want) in [
        ("12", "042", "Utf8"),
        ("12345678", "12e45678", "Utf8"),
        ("1", "1e-05", "Float64"),
        ("9007199254740993", "0.5", "Utf8"),
        ("1", "18446744073709551615", "Utf8"),
        ("TRUE", "false", "Boolean"),
        ("f", "f", "Utf8"),
        ("NA", "3", "Int64"),
        ("1.2.3", "1.2.4", "Utf8"),
        ("2024-03-01", "2024-03-01T10:00:00+02:00", "Timestamp(µs): 2024-03-01T00:00:00"),
        ("\"[1, 2]\"", "[]", "List(Int64)"),
        ("\"['a b', 'c']\"", "\"{d,e}\"", "List(Utf8): [a b, c]"),
        ("\"two\nlines\"", "\"a \"\"b\"\"\"", "Utf8: two\nlines"),
    ] {
        let text = format!("a,b\n{}1,{last}\n", format!("1,{first}\n").repeat(9000));
        let found = convert(text);
        assert!(
            found.contains(&format!("\nb {want}")),
            "{first} and {last}: {:.80}",
            found.rsplit("\nb ").next().unwrap()
        );
    }
}

#[test]
fn what_is_wrong_or_ambiguous_is_named_with_its_line() {
    for (text, says) in [
        (&b"a,b\n1,2\r\n\r\n3\n4,5\n"[..], "rows.txt, line 4: it has 1 fields, and there are 2"),
        (b"a,b\n1,2\n3,\"x\n4,5\n", "line 3: a quote opens here"),
        (b"a,b\n1,\xe9\n", "line 2: it is not UTF-8"),
        (b"1,2\n3,4\n", "--names"),
        (
            b"t\ty\n\"Heroes\t1\nb\t0\nsingle 12\"\t0\nc\t1\n",
            "line 2: a quote opens here and closes on line 4",
        ),
        (b"user,tags,label\nu1,a;b,0\nu2,c;d\nu3,a;d,1\n", "line 3: it has 2 fields"),
        (b"user,item,\na,b,c\nd,e,f\n", "line 2: it has 3 fields"),
        (b"a,b\n1,\"101,205,333\"\n", "--text"),
        (b"{\"a\": 118446744073709551615}\n", "more than 64 bits"),
        (b"a,b\n1,\"3,10\"\n", "--decimal"),
        (b"u1,i10,0\nu2,i11,1\n", "--names"),
        (b"1::1193::5\n1::661::3\n", "--names"),
        (b"a,a\n1,2\n", "two columns are named"),
        (b"a,b\n1,01/02/2024\n", "--dates dmy"),
        (b"a;b\n1;1,234\n", "--decimal"),
        (b"a,b\n", "there are no rows"),
        (b"{\"a\": 1}\n{\"a\": [[1]]}\n", "line 2: \"a\" holds lists within"),
        (b"1 1:2\n0 1:x\n", "line 2: \"x\" is not a number"),
        (b"PAR1", "Parquet already"),
        (b"\x1f\x8b\x08\x00", "cut short"),
        (&[b'x'; 17 << 20], "limit of 16 MiB"),
    ] {
        assert!(convert(text).contains(says), "{says}: {}", convert(text));
    }
    let options = Convert {
        names: vec!["n".into(), "day".into(), "id".into()],
        text: vec!["id".into()],
        decimal: Some(','),
        dates: Some(DateOrder::DayFirst),
        ..Convert::default()
    };
    assert_eq!(
        convert_with(b"1,234;01/02/2024;7\n", options).map(shown).unwrap(),
        "n Float64: 1.234\nday Date32: 2024-02-01\nid Utf8: 7"
    );
}

/// A failure leaves no file, which `convert_with` checks, and names the input.
#[test]
fn no_mutation_of_a_sample_panics_or_makes_the_two_passes_disagree() {
    const PIECES: [&str; 34] = [
        "\"", ",", ";", "\t", "|", "\n", "\r", ":", "@", "[", "]", "{", "}", "'", "-", ".", "e",
        "0", "\u{e9}", " ", "NULL", "nan", "1e999", "/", "$", "%", "(", ")", "+", "\\", "\u{ff11}",
        "\u{2013}", "Total", "::",
    ];
    let rounds = std::env::var("XDL_FUZZ").map_or(3000, |rounds| rounds.parse().unwrap());
    let criteo = criteo();
    let mut converted = 0;
    for seed in 0..rounds {
        let mut random = fastrand::Rng::with_seed(seed);
        let samples = [
            CSV,
            "a;b;c\n[1 2];\"{'x',y}\";1.234,5\n[];{};3/4/24 1:05 PM\n",
            JSONL,
            &criteo,
            LIBSVM,
            XDL,
            LIBFFM,
            VW,
        ];
        let format = Format::ALL[seed as usize % 8];
        let mut text = Vec::from_iter(samples[seed as usize % 8].chars());
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..text.len());
            text.splice(
                at..text.len().min(at + random.usize(..3)),
                PIECES[random.usize(..PIECES.len())].chars(),
            );
        }
        let text = String::from_iter(text);
        let format = random.bool().then_some(format);
        match convert_with(text.as_bytes(), Convert { format, ..Convert::default() }) {
            Ok(_) => converted += 1,
            Err(error) => assert!(
                error.contains("rows.txt") && (seed % 8 == 3 || !error.contains("does not fit")),
                "{text:?}: {error}"
            ),
        }
    }
    assert!(converted > rounds / 5 && converted < rounds);
}
