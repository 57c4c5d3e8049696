//! The manual says what the program does.

use std::{fs, path::PathBuf};

use tower_crawl::{Settings, spider_file::SpiderFile};

use crate::common::World;

fn page(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "..", "docs", name].iter().collect()
}

#[test]
fn the_table_of_settings_is_the_programs() {
    let ran = World::new().exec(&["settings", "--json"]);
    let rows = ran.exits(0).lines().into_iter().map(|line| {
        let (name, meaning) = (line["name"].as_str().unwrap(), line["meaning"].as_str().unwrap());
        format!("| `{name}` | `{}` | {} |\n", line["default"], meaning.replace('|', "\\|"))
    });
    let (text, head) = (
        fs::read_to_string(page("settings.md")).unwrap(),
        "| Setting | Default | Meaning |\n| --- | --- | --- |\n",
    );
    let right = format!("{}{head}{}", text.split(head).next().unwrap(), rows.collect::<String>());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(page("settings.md"), right).unwrap();
    }
    assert!(text == right, "docs/settings.md is out of date; run this test again with UPDATE_DOCS=1");
}

#[test]
fn the_spider_files_in_the_manual_are_valid() {
    let text = fs::read_to_string(page("spider-file.md")).unwrap();
    let examples: Vec<_> =
        text.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(examples.len() > 3);
    for example in examples {
        let (file, mut settings) = (SpiderFile::parse(example, "example.toml").unwrap(), Settings::new());
        file.configure(&mut settings).unwrap();
        drop(file.crawler(settings, []).unwrap());
    }
}

#[test]
fn the_manual_names_every_command_and_option() {
    let (world, text) = (World::new(), fs::read_to_string(page("command-line.md")).unwrap());
    let help = world.exec(&["--help"]).stdout;
    let commands = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .map_while(|line| line.split_whitespace().next());
    let commands: Vec<_> = commands.filter(|command| *command != "help").collect();
    assert!(commands.contains(&"run"));
    for command in commands {
        assert!(text.contains(&format!("`{command} ")), "{command}");
        let help = world.exec(&[command, "--help"]).stdout;
        let options =
            help.split(|c: char| !c.is_ascii_lowercase() && c != '-').filter(|word| word.starts_with("--"));
        options.for_each(|option| assert!(text.contains(option), "{command} {option}"));
    }
}
