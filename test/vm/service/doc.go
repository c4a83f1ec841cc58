// Package service tests the installed Debian package, with the real agent under systemd. It runs only in the guest.
package service
