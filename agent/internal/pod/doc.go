// Package pod runs pods. One worker goroutine owns each name, and runs the pods of that name one after another.
//
// A worker holds a state: a record, which is kept on disk, and what only this process knows. Messages change the
// state, and after each the worker asks plan, a pure function, which steps should be under way. It starts those that
// are not, and interrupts those that are no longer wanted. A step's result is the next message.
//
//	messages ──▶ state ──▶ plan ──▶ steps ──▶ containerd, CNI, cgroups, volumes, probes, disk
//	   ▲           └──▶ status        │
//	   └──────────────────────────────┘
//
// Every step can be repeated, so recovery is only loading the records and planning. These orders make that safe:
//
//  1. A run is on disk before its process starts, so nothing runs that the next agent would not know.
//  2. An exit is on disk before containerd is told to forget it.
//  3. A status is published after its record is on disk, so a restart takes back nothing that was shown.
//  4. A record is deleted last, and the next pod of that name begins only then. That of a pod which an edit has
//     replaced stays until its successor's admission is on disk.
//
// A pod comes from the store or from a cluster, and each can take back only its own. A cluster's pod keeps
// its UID and has no successor: its refusal or eviction is final, and its record stays until the cluster has dropped it.
// Where both sources want one name, the pod that has it keeps it, and the other waits.
//
// A pod that the API declares runs under its declared UID too, and leaves the store only when it has stopped (from_api.go).
//
// A disk that cannot be written suspends 2 and 3: pods can still be stopped, and their status says what is wrong.
package pod
