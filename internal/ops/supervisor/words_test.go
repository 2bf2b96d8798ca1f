package supervisor

import "testing"

func TestLastWords(t *testing.T) {
	const info, fatal = "time=1 level=INFO msg=serving\n", "time=2 level=ERROR msg=unusable"
	for log, want := range map[string]string{
		"":   "",
		info: "",
		info + "steadfs datanode: a: denied\nno directory\n":   "a: denied; no directory",
		"steadfs datanode: an earlier run's\n" + info:          "",
		"steadfs namenode: old\nsteadfs namenode: new\n":       "new",
		info + "panic: oh\n\ngoroutine 1 [running]:\nmain()\n": "panic: oh",
		info + fatal + "\n": fatal,
	} {
		if got := lastWords(log); got != want {
			t.Errorf("lastWords(%q) = %q, want %q", log, got, want)
		}
	}
}
