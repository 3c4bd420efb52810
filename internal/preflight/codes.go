package preflight

import (
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/snapshot"
)

// The codes of blockers. A few are only warnings when the case is a mild one.
const (
	CodeVersion           fault.Code = "unsupported_version"
	CodeSameDatabase      fault.Code = "source_is_target"
	CodeInRecovery        fault.Code = "in_recovery"
	CodeWALLevel          fault.Code = "wal_level"
	CodeNoFreeSender      fault.Code = "no_free_sender"
	CodeHashedEnum        fault.Code = "hashed_enum"
	CodeLeftOut           fault.Code = "dependents_left_out"
	CodeConnectionBudget  fault.Code = "connection_budget"
	CodePrivilege                    = snapshot.CodePrivilege
	CodeNameTaken         fault.Code = "name_taken"
	CodeRowSecurity       fault.Code = "row_security"
	CodeTargetNotEmpty    fault.Code = "target_not_empty"
	CodeTargetTableAbsent fault.Code = "target_table_missing"
	CodeExtensionMissing  fault.Code = "extension_missing"
)

// The codes of warnings.
const (
	CodeTargetOlder         fault.Code = "target_older"
	CodeFsyncOff            fault.Code = "target_fsync_off"
	CodeEncoding            fault.Code = "encoding_differs"
	CodeLocale              fault.Code = "locale_differs"
	CodeExtensionVersion    fault.Code = "extension_version_differs"
	CodeWALUncapped         fault.Code = "wal_uncapped"
	CodeWALCapLow           fault.Code = "wal_cap_low"
	CodeSlotTimeout         fault.Code = "slot_idle_timeout"
	CodeFailover            fault.Code = "failover_not_ready"
	CodeStandbyAwaited      fault.Code = "standby_awaited"
	CodePreparedTransaction fault.Code = "prepared_transaction"
	CodeUnlogged            fault.Code = "unlogged_tables"
	CodeNoEventTriggers     fault.Code = "no_event_triggers"
	CodeJobsNotCopied       fault.Code = "jobs_not_copied"
	CodeObjectKept          fault.Code = "object_kept"
	CodeUserCode            fault.Code = "user_code_runs"
	CodeSetUnlogged         fault.Code = "set_unlogged_fails"
)

// The codes of changes.
const (
	CodeSourceSetUp     fault.Code = "source_set_up"
	CodeTargetSetUp     fault.Code = "target_set_up"
	CodeReplicaIdentity fault.Code = "replica_identity_full"
	CodeRolesCreated    fault.Code = "roles_created"
	CodeTablespace      fault.Code = "tablespace_missing"
)
