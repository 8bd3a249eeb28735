pragma auto_vacuum = 2;
pragma application_id = 1299534437;
pragma user_version = 1;
pragma journal_mode = wal;
begin;
CREATE TABLE replicas (number integer primary key autoincrement, vo text not null, lfn text not null,
            url text not null, removed integer not null, record blob not null, unique (vo, lfn, url));
insert into replicas values (1, '', '/bio/genome', 'https://data.example.org/genome.fa', 0, cast('{"replica":{"lfn":"/bio/genome","url":"https://data.example.org/genome.fa","storage":"data.example.org"},"time":1798785512.4551735,"name_owner":{"time":1798785512.4551735,"key":"","name":""}}' as blob));
CREATE TABLE "cursors" (
   "broker" TEXT PRIMARY KEY,
   "stream" TEXT NOT NULL,
   "number" INTEGER NOT NULL
);
insert into cursors values ('', '16538db503602da3', 0);
delete from sqlite_sequence;
insert into sqlite_sequence values ('replicas', 1);
CREATE INDEX replicas_live on replicas (vo, lfn, url) where not removed;
CREATE INDEX "replicas_changes"
    ON "replicas" ("vo", "number");
commit;
