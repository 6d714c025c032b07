"""Runtimes that signal themselves often give the same results when the warden traces them. Run it by name."""

import shutil

import pytest

GO = """
package main

import ("fmt"; "io"; "net"; "os"; "os/exec"; "runtime"; "sync")

func must(err error) { if err != nil { panic(err) } }

func main() {
    // Goroutines that never yield, and collections that stop them by signal.
    for i := 0; i < 2; i++ { go func() { for {} }() }
    server, err := net.Listen("tcp", "127.0.0.1:0"); must(err)
    go func() { for { c, err := server.Accept(); must(err); c.Write([]byte("x")); c.Close() } }()
    var group sync.WaitGroup
    for worker := 0; worker < 4; worker++ {
        group.Add(1)
        go func() {
            defer group.Done()
            for i := 0; i < 40; i++ {
                file, err := os.CreateTemp("", ""); must(err)
                must(file.Chmod(0600)); file.Close(); must(os.Remove(file.Name()))
                c, err := net.Dial("tcp", server.Addr().String()); must(err)
                _, err = io.ReadAll(c); must(err); c.Close()
                must(exec.Command("/bin/true").Run())
                runtime.GC()
            }
        }()
    }
    group.Wait()
    fmt.Println("done")
}
"""
JAVA = """
import java.nio.file.*;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.concurrent.atomic.AtomicInteger;

public class Main {
    static int deeper(int depth) { return deeper(depth + 1) + 1; }

    public static void main(String[] args) throws Exception {
        AtomicInteger caught = new AtomicInteger();
        Thread[] threads = new Thread[4];
        for (int t = 0; t < threads.length; t++) (threads[t] = new Thread(() -> {
            for (int i = 0; i < 50; i++) try {
                // The JVM learns of both errors by SIGSEGV.
                try { Object none = null; none.hashCode(); } catch (NullPointerException e) { caught.addAndGet(1); }
                try { deeper(0); } catch (StackOverflowError e) { caught.addAndGet(1); }
                Path file = Files.createTempFile("a", "b");
                Files.setPosixFilePermissions(file, PosixFilePermissions.fromString("rw-------"));
                Files.delete(file);
                caught.addAndGet(1 + new ProcessBuilder("/bin/true").start().waitFor());
            } catch (Exception e) { throw new RuntimeException(e); }
        })).start();
        for (Thread thread : threads) thread.join();
        System.out.println(caught);
    }
}
"""


@pytest.mark.skipif(not shutil.which("go"), reason="Go is not installed")
def test_go(project):
    project.write("main.go", GO)
    project.unjailed(["go", "build", "-o", "main", "main.go"], check=True)
    result = project.jailed(["./main"], 'extends = "process"\nnetwork = "loopback"')
    assert result.stdout == project.unjailed(["./main"]).stdout == "done\n", result


@pytest.mark.skipif(not shutil.which("javac"), reason="no JDK is installed")
def test_the_jvm(project):
    project.write("Main.java", JAVA)
    project.unjailed(["javac", "Main.java"], check=True)
    result = project.jailed(["java", "Main"], 'extends = "jvm"')
    assert result.stdout == project.unjailed(["java", "Main"]).stdout == "600\n", result
