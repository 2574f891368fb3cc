"""relay.py PORT DB_PORT: let Beads, which expects Dolt, talk to MariaDB.

Dolt's version-control calls become a statement that does nothing; the rest passes unchanged.
"""

import asyncio
import re
import sys

# 0x03 starts a query and 0x16 a prepared statement, whose placeholders must survive.
DOLT_CALL = re.compile(rb"\A([\x03\x16])\s*CALL\s+DOLT_(?:ADD|COMMIT)\(", re.I)


async def copy(reader, writer, rewrite):
    try:
        while True:
            head = await reader.readexactly(4)  # three bytes of length, one of sequence
            body = await reader.readexactly(int.from_bytes(head[:3], "little"))
            if rewrite and head[3] == 0:
                body = DOLT_CALL.sub(rb"\1DO COALESCE(", body)
            writer.write(len(body).to_bytes(3, "little") + head[3:] + body)
            await writer.drain()
    except (asyncio.IncompleteReadError, ConnectionError):
        pass
    finally:
        writer.close()


async def main(port, db_port):
    async def serve(reader, writer):
        db_reader, db_writer = await asyncio.open_connection("127.0.0.1", db_port)
        await asyncio.gather(copy(reader, db_writer, True), copy(db_reader, writer, False))

    server = await asyncio.start_server(serve, "127.0.0.1", port)
    print("listening", flush=True)
    await server.serve_forever()


asyncio.run(main(*map(int, sys.argv[1:])))
