//go:build privileged && fleet

package manual

import (
	"testing"

	"github.com/minilet/minilet/test/internal/docrun"
)

// The page's own outputs show that the user, in PostgreSQL, and the repository, in Gitea's claim, outlast each change.
func TestTutorialRunsAsWritten(t *testing.T) {
	page := docrun.ReadPage(t, "../../../docs/tutorial.md")
	const podSuffix, age = `gitea-\w{6,10}-\w{5}`, `\b\d+(s|m|m\d+s)\b`
	server := docrun.Open(t, podSuffix, age).StartMachine("server", "192.0.2.11")
	server.Run("mkdir -p /var/lib/minilet/images")
	images := server.Path("/var/lib/minilet/images/")
	writePostgres(t, images+"postgres.tar", "17")
	writeGitea(t, images+"old.tar", "1.25.4")
	writeGitea(t, images+"new.tar", "1.25.5")

	const database = `minilet get pod db-0 -o jsonpath='{.status.containerStatuses[0].containerID}'`
	var atFirst, atLast string
	for _, block := range page {
		server.Follow(block)
		switch block.Heading {
		case "Install": // so that nothing is pulled
			server.Await("minilet get images --no-headers | wc -l", "3")
		case "The application":
			atFirst = server.Run(database)
		case "Roll back":
			atLast = server.Run(database)
		}
	}
	if atFirst == "" || atLast != atFirst {
		t.Errorf("the database's container was %q, and after the rollback is %q", atFirst, atLast)
	}
	if left := server.Run("minilet get pods,pvc,secrets -o name; find /var/lib/minilet/claims -name PG_VERSION -o -name app.ini"); left != "" {
		t.Errorf("the page has left:\n%s", left)
	}
}
