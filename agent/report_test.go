package agent

import (
	"strings"
	"testing"
	"time"
)

func TestReportSettingsAreCheckedWithoutQuotingTheURL(t *testing.T) {
	for _, c := range []struct {
		config ReportConfig
		want   string
	}{
		{ReportConfig{}, ""},
		{ReportConfig{URL: "http://fleet.test/s3cret"}, ""},
		{ReportConfig{URL: "http://[::1]:80", TokenFile: "/t"}, ""},
		{ReportConfig{TokenFile: "/t"}, "must be set"},
		{ReportConfig{URL: "fleet.test/s3cret"}, "must be a URL"},
		{ReportConfig{URL: "https://a:s3cret%@fleet.test"}, "must be a URL"},
		{ReportConfig{URL: "https://s3cret:1/b@fleet.test"}, "escaped"},
		{ReportConfig{URL: "http://a:s3cret@fleet.test"}, "to carry a token"},
		{ReportConfig{URL: "http://fleet.test", TokenFile: "/t"}, "to carry a token"},
		{ReportConfig{URL: "http://fleet.test", CAFile: "/c"}, "must be https"},
		{ReportConfig{URL: "https://a:s3cret@fleet.test", TokenFile: "/t"}, "user name"},
		{ReportConfig{URL: "https://fleet.test", CertFile: "/c"}, "both or neither"},
	} {
		c.config.Period, c.config.Timeout = time.Minute, time.Second
		err := c.config.validate()
		if (err == nil) != (c.want == "") || err != nil && (!strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "s3cret")) {
			t.Errorf("%+v: got %v, want %q", c.config, err, c.want)
		}
	}
}
