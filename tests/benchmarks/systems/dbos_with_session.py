"""DBOS with transactions, which are its steps that write exactly once."""

from dbos import DBOS, SQLAlchemyDatasource

from tests.benchmarks import ledger
from tests.benchmarks.systems import dbos


class System(dbos.System):
    def __init__(self, url):
        super().__init__(url)
        engine = ledger.engine_beside(url)
        ledger.create(engine)
        source = SQLAlchemyDatasource.create(engine.url.render_as_string(hide_password=False))

        @source.transaction
        def book():
            ledger.book(source.sql_session())

        @DBOS.workflow()
        def booking(steps):
            for _ in range(steps):
                book()

        self.flow = booking
