pragma auto_vacuum = 2;
pragma application_id = 1299530857;
pragma user_version = 1;
pragma journal_mode = wal;
begin;
CREATE TABLE "facts" (
   "name" TEXT PRIMARY KEY,
   "value" TEXT NOT NULL
);
insert into facts values ('stem', '52dea8b388062f43');
insert into facts values ('aged_to', '1798785514.7709894');
insert into facts values ('host', 'host.example.org');
CREATE TABLE "fetched" (
   "job" INTEGER PRIMARY KEY,
   "ended" REAL NOT NULL
);
CREATE TABLE expiring (mark integer primary key autoincrement, job integer not null unique, ended real not null, owner text not null, warned real);
CREATE TABLE jobs (number integer primary key, uri text not null unique, owner text not null,
            request text not null, ended integer not null, status blob not null, record blob not null);
insert into jobs values (1, 'https://rb.example.org:9000/0/1', 'abababababababababababababababababababababababababababababababab', 'a', 1, cast('{"id":"1","uri":"https://rb.example.org:9000/0/1","name":"x","state":"cancelled","reason":"cancelled by its user","reason_code":"cancelled","exit_code":null,"attempts":0,"sites":[],"retry_at":null,"submitted_at":"2023-11-14T22:13:20.000000Z","started_at":null,"ended_at":"2023-11-14T22:13:20.000000Z"}' as blob), cast('{"number":1,"uri":"https://rb.example.org:9000/0/1","owner":{"key":"abababababababababababababababababababababababababababababababab","name":"alice"},"request":"a","content":"","description":{"executable":"x"},"input_bytes":0,"submitted_at":1700000000.0,"state":"cancelled","reason":"cancelled by its user","code":"cancelled","ended_at":1700000000.0}' as blob));
insert into jobs values (2, 'https://rb.example.org:9000/0/2', 'abababababababababababababababababababababababababababababababab', 'b', 0, cast('{"id":"2","uri":"https://rb.example.org:9000/0/2","name":"x","state":"waiting","reason":"","reason_code":"","exit_code":null,"attempts":0,"sites":[],"retry_at":null,"submitted_at":"2023-11-14T22:13:20.000000Z","started_at":null,"ended_at":null}' as blob), cast('{"number":2,"uri":"https://rb.example.org:9000/0/2","owner":{"key":"abababababababababababababababababababababababababababababababab","name":"alice"},"request":"b","content":"","description":{"executable":"x"},"input_bytes":0,"submitted_at":1700000000.0}' as blob));
CREATE TABLE "accounts" (
   "owner" TEXT PRIMARY KEY,
   "record" BLOB NOT NULL
);
CREATE TABLE "events" (
   "id" INTEGER PRIMARY KEY,
   "uri" TEXT NOT NULL,
   "record" BLOB NOT NULL
);
insert into events values (1, 'https://rb.example.org:9000/0/1', cast('["https://rb.example.org:9000/0/1",1700000000.0,"broker","RegJob",{"member":"alice"},0]' as blob));
insert into events values (2, 'https://rb.example.org:9000/0/2', cast('["https://rb.example.org:9000/0/2",1700000000.0,"broker","RegJob",{"member":"alice"},0]' as blob));
insert into events values (3, 'https://rb.example.org:9000/0/1', cast('["https://rb.example.org:9000/0/1",1700000000.0,"broker","Cancel",{"reason":"cancelled by its user"},0]' as blob));
insert into events values (4, 'https://rb.example.org:9000/0/1', cast('["https://rb.example.org:9000/0/1",1700000000.0,"broker","Done",{"state":"cancelled","exit_code":null,"reason":"cancelled by its user"},0]' as blob));
delete from sqlite_sequence;
CREATE INDEX "expiring_owner"
    ON "expiring" ("owner", "warned");
CREATE INDEX jobs_going on jobs (number) where not ended;
CREATE UNIQUE INDEX "jobs_request"
    ON "jobs" ("owner", "request");
CREATE INDEX "jobs_owner"
    ON "jobs" ("owner", "number");
CREATE INDEX "events_uri"
    ON "events" ("uri");
commit;
