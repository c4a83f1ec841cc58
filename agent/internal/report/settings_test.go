package report

import (
	"strings"
	"testing"
	"time"
)

func TestReportSettingsAreCheckedWithoutQuotingTheURL(t *testing.T) {
	for _, c := range []struct {
		config Settings
		want   string
	}{
		{Settings{}, ""},
		{Settings{URL: "http://fleet.test/s3cret"}, ""},
		{Settings{URL: "http://[::1]:80", TokenFile: "/t"}, ""},
		{Settings{TokenFile: "/t"}, "must be set"},
		{Settings{URL: "fleet.test/s3cret"}, "must be a URL"},
		{Settings{URL: "https://a:s3cret%@fleet.test"}, "must be a URL"},
		{Settings{URL: "https://s3cret:1/b@fleet.test"}, "escaped"},
		{Settings{URL: "http://a:s3cret@fleet.test"}, "to carry a token"},
		{Settings{URL: "http://fleet.test", TokenFile: "/t"}, "to carry a token"},
		{Settings{URL: "http://fleet.test", CAFile: "/c"}, "must be https"},
		{Settings{URL: "https://a:s3cret@fleet.test", TokenFile: "/t"}, "user name"},
		{Settings{URL: "https://fleet.test", CertFile: "/c"}, "both or neither"},
	} {
		c.config.Period, c.config.Timeout = time.Minute, time.Second
		err := c.config.Validate()
		if (err == nil) != (c.want == "") || err != nil && (!strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "s3cret")) {
			t.Errorf("%+v: got %v, want %q", c.config, err, c.want)
		}
	}
}
