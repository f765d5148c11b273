import sys

from tests.ir.agreement.sweep import main

sys.exit(main())
