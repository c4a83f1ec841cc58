// Package workload turns Deployments, Jobs and their kin into pods.
//
// Each kind is a small state and a pure step, which reads the workload's pods and the time, updates the state and
// returns the objects to show. The state names the pods that should exist. A Controller takes a step whenever one of
// them changes or a time has come, and acts in an order that a crash may cut anywhere:
//
//	step ──▶ save the state ──▶ withdraw and declare pods ──▶ show the status
//
// So a pod that the state does not name is on its way out, and one that it names but the store lacks is on its way in.
// Keeping a pod alive, and making it anew after an eviction, is its worker's job.
package workload
