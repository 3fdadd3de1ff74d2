//! What the command does on a terminal, and what it leaves out in a pipe.

use anyhow::Result;
use ottla_e2e::process::{command, run, run_with};
use ottla_e2e::{Cluster, PATIENCE, programs};
use serde_json::json;

use super::{ask, column, ottla, pipe};

/// All that a terminal shows when `typed` is the answer to `line`, and then the exit code.
async fn on_terminal(cluster: &Cluster, line: &str, typed: &str) -> Result<String> {
    let mut script = command("script");
    let line = format!(r#""$OTTLA" {line}; echo "exit $?""#);
    script.args(["--quiet", "--command", &line, "/dev/null"]);
    script.env("SHELL", "/bin/sh");
    script.env("OTTLA", programs::ottla()?);
    script.env("OTTLA_BOOTSTRAP", cluster.bootstrap());
    run_with(&mut script, typed.as_bytes(), PATIENCE).await
}

#[tokio::test]
async fn whatever_destroys_asks_first_and_takes_only_a_yes() -> Result<()> {
    let plan = Cluster::ottla(1).set("offsets.topic.num.partitions", 1);
    let cluster = plan.start().await?;
    pipe(&cluster, "produce orders", "a\n").await?;
    pipe(&cluster, "user set shop", "secret\n").await?;
    ask(&cluster, "acl allow shop read --topic orders").await?;
    ask(&cluster, "group reset till --topic orders --to end --yes").await?;
    let questions = [
        ("group reset till --topic orders --to start", "move group"),
        ("group delete till", "delete group \"till\""),
        ("acl remove shop read --topic orders", "remove 1 ACLs"),
        ("user delete shop", "delete user \"shop\""),
        ("topic delete orders", "delete topic \"orders\""),
    ];
    // Each yes succeeds only if the answers before it left its object alone.
    for (line, question) in questions {
        for (typed, code) in [("\n", 1), ("no\n", 1), ("\x04", 1), ("Y\n", 0)] {
            let shown = on_terminal(&cluster, line, typed).await?;
            assert!(shown.contains(&format!("Really {question}")), "{shown}");
            assert!(shown.ends_with(&format!("exit {code}\r\n")), "{shown}");
        }
    }
    assert_eq!(ask(&cluster, "topic list").await?, json!({"topics": []}));
    Ok(())
}

#[tokio::test]
async fn moves_draw_a_progress_bar_on_a_terminal_and_none_in_a_pipe() -> Result<()> {
    let cluster = Cluster::ottla(2).start().await?;
    ask(&cluster, "topic create orders -p 4 --replication-factor 1").await?;
    let full = format!("\r[{}]", "#".repeat(30));
    for (line, moves) in [("rebalance --empty 2", 2), ("reassign orders -r 2", 4)] {
        let shown = on_terminal(&cluster, line, "").await?;
        let end = format!("{full} {moves}/{moves} partitions moved\x1b[K\r\nexit 0\r\n");
        assert!(shown.ends_with(&end), "{shown:?}");
    }

    let mut piped = ottla(&cluster, "reassign orders -r 1 --output json")?;
    let output = tokio::time::timeout(PATIENCE, piped.output()).await??;
    assert_eq!(String::from_utf8(output.stderr)?, "");
    let moves = serde_json::from_slice(&output.stdout)?;
    assert_eq!(column(&moves, "moves", "partition"), json!([0, 1, 2, 3]));
    Ok(())
}

#[tokio::test]
async fn bash_completes_commands_and_flags() -> Result<()> {
    let script = r#"
        source <("$0" completions bash)
        tab() {
            COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
            _ottla ottla "${@: -1}" "${@: -2:1}"
            echo "${COMPREPLY[@]}"
        }
        tab ottla reb
        tab ottla topic ex
        tab ottla group reset --dry
        tab ottla status --output j"#;
    let completed = run(command("bash").args(["-c", script]).arg(programs::ottla()?)).await?;
    assert_eq!(completed, "rebalance\nexport\n--dry-run\njson\n");
    Ok(())
}
