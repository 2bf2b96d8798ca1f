package config

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestOnlyInsecureTurnsSecurityOff(t *testing.T) {
	dir := t.TempDir()
	for _, c := range []struct{ table, variable, want string }{
		{"", "", filepath.Join(dir, "credentials")},
		{`credentials = ""`, "", filepath.Join(dir, "credentials")},
		{`credentials = "/etc/own"`, "", "/etc/own"},
		{`credentials = "/etc/own"`, "/home/mine", "/home/mine"},
		{"insecure = true\ncredentials = \"/etc/own\"", "/home/mine", ""},
	} {
		t.Setenv(CredentialsVariable, c.variable)
		cfg := mustLoad(t, write(t, dir, sample+"[security]\n"+c.table))
		if e := cfg.Endpoint(nil); cfg.Security.Credentials != c.want || (e.Credentials == nil) != (c.want == "") || e.PlainBulk {
			t.Errorf("%+v gives %+v", c, cfg.Security)
		}
	}
}

func TestATokenMustLastASecond(t *testing.T) {
	_, err := Load(write(t, t.TempDir(), sample+"[security]\ntoken-lifetime = \"10ms\""))
	if err == nil || !strings.Contains(err.Error(), "below a second") {
		t.Errorf("got %v", err)
	}
}
