/* child NAME [family] [stubborn] [brief] [twin] [WORD...]
 *
 * It locks locks/NAME, and its descendants share the lock. If the lock is taken, some earlier run of
 * this child is still alive, and it says so in the file "doubled". SIGUSR1 makes it write a megabyte.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

static int has(char **words, const char *word) {
    for (; *words; words++)
        if (!strcmp(*words, word)) return 1;
    return 0;
}

static void leave_a_stray(char *program) {
    char owner[16];
    snprintf(owner, sizeof owner, "%d", getpid());
    if (fork()) return;
    setsid();
    if (!fork()) execve(program, (char *[]){program, "stray", owner, NULL}, (char *[]){NULL});
    _exit(0);
}

int main(int count, char **words) {
    sigset_t heard;
    sigemptyset(&heard);
    sigaddset(&heard, SIGTERM);
    sigaddset(&heard, SIGUSR1);
    sigprocmask(SIG_SETMASK, &heard, NULL);
    signal(SIGCHLD, SIG_IGN);

    if (count > 1 && strcmp(words[1], "stray") && !has(words, "twin")) {
        const char *replica = getenv("NURSERY_SUP_REPLICA");
        char name[200];
        snprintf(name, sizeof name, "locks/%s%s", words[1], replica ? replica : "");
        int lock = open(name, O_RDWR | O_CREAT, 0600);
        if (lock < 0) return 2;
        if (flock(lock, LOCK_EX | LOCK_NB))
            dprintf(open("locks/doubled", O_WRONLY | O_APPEND | O_CREAT, 0600), "%s\n", name + 6);
    }
    if (has(words, "family")) leave_a_stray(words[0]);
    if (strcmp(words[1], "stray")) dprintf(1, "up\n");
    if (has(words, "brief")) return usleep(20000);

    for (int number; !sigwait(&heard, &number);) {
        if (number == SIGTERM && !has(words, "stubborn")) return 0;
        for (int line = 0; number == SIGUSR1 && line < 1000; line++) dprintf(1, "%999d\n", line);
    }
}
