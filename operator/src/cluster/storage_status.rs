//! The sidecars' reports, as status and events. Only the crossing of a threshold changes either.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use ottla_crds::{BackupStatus, KafkaCluster, KafkaClusterStatus};

use super::observed::Observed;
use super::sidecars::Report;
use crate::progress::{Progress, State};

const STORAGE: &str = "StorageHealthy";
const BACKUP: &str = "BackupHealthy";

/// Adds to a `status` that has only the other conditions, and returns what is worth an event.
pub fn add(
    cluster: &KafkaCluster,
    seen: &Observed,
    status: &mut KafkaClusterStatus,
    now: Timestamp,
) -> Vec<Progress> {
    let reports = seen
        .sidecars
        .iter()
        .filter_map(|(place, it)| Some((&*seen.pods.get(place)?.name, it)));
    let reports: Vec<_> = reports.collect();
    let old = cluster
        .status
        .as_ref()
        .map_or(&[][..], |old| &old.conditions);
    let mut news = Vec::from_iter(count_damage(&reports, status));
    let mut verdicts = vec![(STORAGE, judge_storage(&reports))];
    if cluster.spec.backup.is_some() {
        let verdict = judge_backup(&reports, status.backup.get_or_insert_default());
        let verdict = verdict.filter(|it| !is_excused(it, &status.conditions));
        verdicts.push((BACKUP, verdict));
    } else {
        status.backup = None;
    }
    for (type_, verdict) in verdicts {
        let before = old.iter().find(|it| it.type_ == type_);
        let Some(verdict) = verdict else {
            status.conditions.extend(before.cloned());
            continue;
        };
        let is_true = verdict.state == State::Ready;
        let holds = before.filter(|it| (it.status == "True") == is_true);
        // The figures in an error, such as how long it took, vary from one attempt to the next.
        let words = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
        let same =
            holds.filter(|it| type_ == BACKUP && words(&it.message) == words(&verdict.message));
        status.conditions.push(Condition {
            type_: type_.to_owned(),
            status: if is_true { "True" } else { "False" }.to_owned(),
            reason: verdict.reason.to_owned(),
            message: same.map_or(&verdict.message, |it| &it.message).clone(),
            observed_generation: cluster.metadata.generation,
            last_transition_time: holds.map_or(Time(now), |it| it.last_transition_time.clone()),
        });
        if before.map_or(!is_true, |it| it.reason != verdict.reason) {
            news.push(verdict);
        }
    }
    news
}

/// `None` if no sidecar answers.
fn judge_storage(reports: &[(&str, &Report)]) -> Option<Progress> {
    type Fault = (&'static str, &'static str, fn(&Report) -> bool);
    const FAULTS: [Fault; 6] = [
        ("VolumeReadOnly", "is mounted read-only", |it| {
            it.volume.read_only
        }),
        ("VolumeLow", "is over three quarters full", |it| {
            it.volume.is_low()
        }),
        ("InodesLow", "has under 5% of its inodes left", |it| {
            it.volume.lacks_inodes()
        }),
        ("VolumeSlow", "takes over 10 seconds to sync", |it| {
            it.volume.is_stuck()
        }),
        ("VolumeFailing", "fails to write", |it| {
            it.volume.error.is_some()
        }),
        (
            "DamagedRecords",
            "has damage that is not repaired yet",
            |it| it.scrub.damaged_partitions > 0,
        ),
    ];
    reports.first()?;
    let fault = FAULTS.iter().find_map(|(reason, what, has)| {
        let pods: Vec<_> = reports
            .iter()
            .filter(|(_, it)| has(it))
            .map(|(pod, _)| *pod)
            .collect();
        let message = format!("the volume of {} {what}", pods.join(", "));
        (!pods.is_empty()).then(|| Progress::stalled(reason, message))
    });
    fault.or_else(|| Some(Progress::ready("every volume has room and is sound")))
}

/// `None` if there is nothing to judge by yet.
fn judge_backup(reports: &[(&str, &Report)], status: &mut BackupStatus) -> Option<Progress> {
    // A broker that is down is for the other conditions to report.
    let working = reports.iter().filter(|(_, it)| it.broker_up);
    let backups: Vec<_> = working.filter_map(|(_, it)| it.backup.as_ref()).collect();
    let latest = backups
        .iter()
        .filter_map(|it| it.last_completed.clone())
        .max();
    status.last_completed = latest.or(status.last_completed.take());
    // Any one sidecar is enough to make points.
    match backups
        .iter()
        .map(|it| it.error.as_ref())
        .collect::<Option<Vec<_>>>()
    {
        Some(errors) => Some(Progress::stalled("BackupFailing", *errors.first()?)),
        None => status
            .last_completed
            .as_ref()
            .map(|_| Progress::ready("restore points are being made")),
    }
}

/// Attempts fail while the operator itself restarts the brokers that they read from.
fn is_excused(verdict: &Progress, conditions: &[Condition]) -> bool {
    verdict.state != State::Ready && conditions.iter().any(|it| it.reason == "Rolling")
}

/// A repair can be over before we look, so it is the count of finds that gives the event.
fn count_damage(reports: &[(&str, &Report)], status: &mut KafkaClusterStatus) -> Option<Progress> {
    let mut pods = Vec::new();
    for (pod, report) in reports {
        let before = match report.scrub.faults {
            0 => status.corrupt_batches.remove(*pod),
            faults => status
                .corrupt_batches
                .insert((*pod).to_owned(), faults.cast_signed()),
        };
        pods.extend((report.scrub.faults.cast_signed() > before.unwrap_or(0)).then_some(*pod));
    }
    let message = format!(
        "damage was found on {}; it is repaired from another replica, if one is in sync",
        pods.join(", ")
    );
    (!pods.is_empty()).then(|| Progress::stalled("DamageFound", message))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::sidecars::Backup;

    fn report(last_completed: &str, error: Option<&str>) -> Report {
        let backup = Backup {
            last_completed: Some(last_completed.into()),
            error: error.map(Into::into),
        };
        Report {
            broker_up: true,
            backup: Some(backup),
            ..Report::default()
        }
    }

    #[test]
    fn backups_fail_only_when_every_sidecar_fails_and_silence_changes_nothing() {
        let (failing, working) = (report("1", Some("no route")), report("2", None));
        let mut status = BackupStatus::default();
        let mut reason =
            |reports: &[(&str, &Report)]| judge_backup(reports, &mut status).map(|it| it.reason);
        assert_eq!(reason(&[("a", &failing)]), Some("BackupFailing"));
        assert_eq!(reason(&[("a", &failing), ("b", &working)]), Some("Ready"));
        assert_eq!(reason(&[]), None);
        assert_eq!(status.last_completed.as_deref(), Some("2"));
    }

    #[test]
    fn a_backup_that_fails_during_a_roll_is_not_reported() {
        let during = |it: Progress| it.conditions(&[], 1, Timestamp::UNIX_EPOCH);
        let rolling = during(Progress::reconciling("Rolling", ""));
        let failure = Progress::stalled("BackupFailing", "Connection refused");
        assert!(is_excused(&failure, &rolling));
        assert!(!is_excused(&failure, &during(Progress::ready(""))));
        assert!(!is_excused(&Progress::ready(""), &rolling));
    }

    #[test]
    fn each_threshold_of_a_volume_has_its_reason() {
        for (volume, reason) in [
            (
                r#"{"totalBytes": 100, "freeBytes": 25, "syncSeconds": 9}"#,
                "Ready",
            ),
            (r#"{"totalBytes": 100, "freeBytes": 24}"#, "VolumeLow"),
            (r#"{"totalInodes": 100, "freeInodes": 4}"#, "InodesLow"),
            (r#"{"syncSeconds": 10}"#, "VolumeSlow"),
            (r#"{"readOnly": true, "error": "no"}"#, "VolumeReadOnly"),
            (r#"{"error": "no"}"#, "VolumeFailing"),
        ] {
            let volume = serde_json::from_str(volume).unwrap();
            let report = Report {
                volume,
                ..Report::default()
            };
            assert_eq!(judge_storage(&[("a", &report)]).unwrap().reason, reason);
        }
    }

    #[test]
    fn each_find_of_damage_is_announced_once() {
        let (mut status, mut report) = (KafkaClusterStatus::default(), Report::default());
        let announced = [0, 1, 1, 0, 1].map(|faults| {
            report.scrub.faults = faults;
            count_damage(&[("a", &report)], &mut status).is_some()
        });
        assert_eq!(announced, [false, true, false, false, true]);
    }
}
