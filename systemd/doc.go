// Package systemd makes minilet a good citizen of a systemd host: readiness, status and watchdog
// notifications, logs in the journal, slices and scopes, and telling a host shutdown from a stop of
// the service. The unit files and the Debian package live here too.
//
// Notifications do nothing when the process is not a systemd service, so callers need not check.
package systemd
