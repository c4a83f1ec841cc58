// Package workload turns Deployments, Jobs and their kin into pods.
//
// Each kind is a small state and a pure step, which reads the object, its pods and the time, updates the state and
// returns the statuses. The state names the pods that should exist, and is saved in the store with the object. A
// Controller takes a step whenever the object or a pod changes or a time has come (reconcile.go):
//
//	read the store ──▶ step ──▶ save the state and declare the pods, in one transaction ──▶ set the status
//
// So a pod that the state does not name is on its way out, and one that it names but that does not run is on its way in.
// Keeping a pod alive, and making it anew after an eviction, is up to the pod manager.
package workload
